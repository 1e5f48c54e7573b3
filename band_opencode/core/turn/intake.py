"""What arrives in a room. A message from Band is an answer, a command, work, or refused."""

from dataclasses import replace

from band_opencode.core import commands
from band_opencode.core.asks import approvals
from band_opencode.core.effects import Forget, Remember, RememberSubmission
from band_opencode.core.events import Control, ForeignPrompt, Submitted, TurnedAway
from band_opencode.core.forge import fixes
from band_opencode.core.model.chat import Message
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import MAX_REQUEST_CHARS, FromOpenCode, FromWebhook, Request
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Phase
from band_opencode.core.turn import admission, lifecycle, queue, worktrees

MAX_FOREIGN_TEXT_KEPT = 2_000
REMOVED = "The agent was removed from the room."


def receive(room: Room, message: Message) -> None:
    room.effects.append(Remember(message.id))
    # Only the roster knows a sender's handle.
    sender = next((person for person in room.roster if person.id == message.sender.id), message.sender)
    request = Request.from_message(replace(message, sender=sender))
    # People also put the mention after a command or an answer.
    bare = replace(request, text=request.text.rstrip().removesuffix(f"@[[{room.agent.identity.person.id}]]"))

    if not room.may_prompt(sender) and not room.is_approver(sender):
        admission.turn_away(room, request)
    elif admission.is_stale(room, request):
        admission.refuse_stale(room, request)
    elif len(request.text) > MAX_REQUEST_CHARS:
        size = f"{len(request.text):,} characters, and the limit is {MAX_REQUEST_CHARS:,}"
        room.refuse(request, Problem(f"That message has {size}. Put the text in a file in the project instead."))
    elif commands.take(room, bare) or approvals.take(room, bare):
        pass
    elif admission.admit(room, request):
        queue.enqueue(room, request)


def submit(room: Room, submitted: Submitted) -> None:
    """Its text is always a prompt: it does not pass the commands or the approvals."""
    room.effects.append(RememberSubmission(submitted.id))
    if not room.state.queue:
        room.forget_conditions("turned away:")
    request = _request_of(room, submitted)
    if isinstance(origin := request.origin, FromWebhook) and origin.key == "":
        text = f"A delivery of {origin.label} has nothing where `key_from` points, so its repeats will run too."
        room.alert(f"no key:{origin.name}", text, room.owner)
    if request.base_branch is None:
        queue.put_in_order(room, request)
    elif task := fixes.task_with_branch(room, request.base_branch):
        fixes.take_delivery(room, task, request)
    elif request.base_branch.startswith("band/"):  # two agents would mend each other's branches for ever
        room.record(request, "skipped", "That is the branch of another agent, or of a task that I no longer have.")
    elif room.policy.has_own_branches:
        queue.put_in_order(room, replace(request, fresh=True, project=""))
    else:
        room.refuse(request, Problem(f"`branch_from` needs a worktree. {worktrees.why_there_is_none(room)}"))


def turn_away(room: Room, event: TurnedAway) -> None:
    request = _request_of(room, event.submitted)
    text = f"I am turning away deliveries of {request.origin.label}, and a forge does not send them again by itself."
    room.alert(f"turned away:{request.origin.label}", f"{text} {event.reason}", room.human_in_charge())
    if event.is_lost:
        room.record(request, "failed", event.reason)


def _request_of(room: Room, submitted: Submitted) -> Request:
    return Request(
        submitted.id,
        submitted.origin,
        room.owner,
        submitted.text,
        room.band_now,
        fresh=submitted.fresh,
        ship=submitted.ship,
    )


def follow(room: Room, prompt: ForeignPrompt) -> None:
    """Someone else has prompted the room's session. That work has begun already, so it goes first."""
    state, task, session = room.state, room.state.task, room.state.task.session
    if session is None or session.id != prompt.session_id or prompt.id <= session.followed_prompt_id:
        return
    task.session = replace(session, followed_prompt_id=prompt.id)
    text = room.agent.secrets.mask(prompt.text)[:MAX_FOREIGN_TEXT_KEPT]
    queue.put_in_order(room, Request(prompt.id, FromOpenCode(), room.owner, text, made_at=0, task=task.number))
    if (turn := state.turn) and turn.phase is Phase.PREPARING:
        lifecycle.give_way(room, turn)


def obey(room: Room, control: Control) -> None:
    state = room.state
    match control.mode:
        case "interrupt":
            lifecycle.take_up_a_waiting_request(room)
            if state.turn:
                lifecycle.decide(room, state.turn, Outcome.CANCELLED)
        case "stop" | "play":
            state.is_stopped = control.mode == "stop"
        case "full" | "not_full":
            state.is_full = control.mode == "full"
        case "added":
            state.is_removed = False
        case "removed":
            state.is_removed, state.is_stopped, state.is_full = True, False, False
            _hand_queue_back(room)
    if state.turn and state.is_removed and not state.turn.request.origin.is_message:
        lifecycle.fail(room, state.turn, Problem(REMOVED), "band-runtime")
    elif state.turn and state.is_muted:
        lifecycle.hold(room, state.turn)


def _hand_queue_back(room: Room) -> None:
    """Band serves a waiting message again if the agent is added back. One whose turn had begun is kept for that day."""
    state = room.state
    held_ids = {task.held_request_id for task in state.tasks}
    begun = (request for request in state.queue if request.id in held_ids or request.only_ships or request.prompt_id)
    kept = [request for request in begun if request.origin.is_message]
    for request in state.queue:
        if request in kept:
            continue
        if request.origin.is_message:
            room.effects.append(Forget(request.id))
        else:
            room.record(request, "failed", REMOVED)
    state.queue = kept
