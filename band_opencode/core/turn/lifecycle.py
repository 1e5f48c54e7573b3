"""Every transition of a turn, in the order in which they happen. Nothing else changes its phase, claim or outcome.

A turn is one request's time with the model, and then the delivery of its work. Its *phase* says how far it has come:

    PREPARING   Getting the session ready. The prompt that is due has not been sent.
    RUNNING     The prompt's id is stored, and the prompt may have been sent.
    RESENDING   The prompt seems lost, and is being prepared again under the same id. It may yet start by itself.
    STOPPING    The outcome is decided, and OpenCode is being made to stop.
    OVER        The outcome is decided, and OpenCode is quiet.

A request that ships has no outcome until its work is delivered (`delivery.py`). `/ship` has only these phases:

    PREPARING     Again: the base and the branch are fetched, in case the branch has been merged.
    COMMITTING    The open work is committed.
    CATCHING_UP   What others have pushed to the branch and to its base is merged in.
    SEARCHING     The unpushed commits are searched for secrets, and for what does not belong in git.
    CHECKING      `check_command` and the pre-push hook run.
    SIGNING       The commits are signed, where git is set to.
    PUSHING       The branch is pushed.
    SHIP_COMMAND  `ship_command` runs, once for a branch.
    PULL_REQUEST  With a forge, the pull request is opened or updated. If the forge is away, that outlasts the turn.

A setback in one of the four after PREPARING goes to the model as a prompt, after which the delivery begins again.

Its *claim* says where it stands with the request's origin: UNCLAIMED, CLAIMED, then SETTLED. No prompt is sent
before the claim. Settling comes with the outcome, or earlier if the turn has to wait for a person.

Its *outcome* is decided once, by whichever comes first: the prompt's end (`outcomes.py`) or the delivery's, a failure
(`call_failures.py`, `progress.py`), a limit (`limits.py`), a person (`intake.py`, `commands/control.py`), or a
stricter config (`policy_changes.py`). Only a hold can still become a cancellation.
"""

from dataclasses import replace
from typing import cast

from band_opencode.core import tasks
from band_opencode.core.effects import TurnEnded
from band_opencode.core.forge import fixes, outbox
from band_opencode.core.model.history import Account, Ending
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Request
from band_opencode.core.output import folding, notices, posts, shipping
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.schedules import running
from band_opencode.core.state import (
    Action,
    AppliedPolicy,
    ClaimState,
    LastTurn,
    Outcome,
    Phase,
    Reason,
    Session,
    Turn,
    TurnPrompt,
)
from band_opencode.core.turn import accounting, describing, models, queue, steering

NEXT_PHASES = {
    Phase.PREPARING: {Phase.RUNNING, Phase.COMMITTING, Phase.OVER},
    Phase.RUNNING: {Phase.PREPARING, Phase.RESENDING, Phase.STOPPING},
    Phase.RESENDING: {Phase.RUNNING, Phase.STOPPING},
    Phase.STOPPING: {Phase.OVER},
    Phase.COMMITTING: {Phase.CATCHING_UP, Phase.PREPARING, Phase.OVER},
    Phase.CATCHING_UP: {Phase.SEARCHING, Phase.PREPARING, Phase.OVER},
    Phase.SEARCHING: {Phase.CHECKING, Phase.PREPARING, Phase.OVER},
    Phase.CHECKING: {Phase.SIGNING, Phase.PREPARING, Phase.OVER},
    Phase.SIGNING: {Phase.PUSHING, Phase.OVER},
    Phase.PUSHING: {Phase.SHIP_COMMAND, Phase.PULL_REQUEST, Phase.OVER},
    Phase.SHIP_COMMAND: {Phase.PULL_REQUEST, Phase.OVER},
    Phase.PULL_REQUEST: {Phase.OVER},
    Phase.OVER: set(),
}


def _move(turn: Turn, phase: Phase) -> None:
    assert phase in NEXT_PHASES[turn.phase], f"a turn cannot go from {turn.phase} to {phase}"
    turn.phase = phase


# Beginning


def begin(room: Room, request: Request) -> None:
    state = room.state
    state.turns_started += 1
    task = tasks.assign(room, request)
    fixes.count_try(task, request)
    request = replace(models.for_a_turn(room, task, steering.taken_up(task, request)), task=task.number)
    reason = Reason.AFTER_STOP if request.id == task.held_request_id else Reason.REQUEST
    account = request.account or Account()
    turn = state.turn = Turn(state.turns_started, request, room.now, [TurnPrompt(reason)], account=account)
    if not request.origin.is_message and request.account is None and not state.is_muted:
        room.notify(f"Starting on {notices.named(room, request, 200)}.", None)
    if request.is_foreign:
        _follow_foreign_prompt(room, turn)
    elif not turn.is_delivering:
        steering.gather(room, turn)
        if request.prompt_id and task.session:  # a steer that met the last turn's end, and may be running by itself
            send_prompt(room, turn, task.session, request.prompt_id)
    room.call_within(0)


def _follow_foreign_prompt(room: Room, turn: Turn) -> None:
    claimed(turn)
    if (session := room.state.task.session) is None:  # `/new` came first
        decide(room, turn, Outcome.CANCELLED)
        return
    send_prompt(room, turn, session, turn.request.id)
    if room.state.is_muted:
        decide(room, turn, Outcome.CANCELLED)


def claimed(turn: Turn) -> None:
    turn.claim = ClaimState.CLAIMED


def give_way_to_an_older_request(room: Room, turn: Turn) -> bool:
    """A claim's listing can turn up a message whose push was missed."""
    waiting = queue.next_in_line(room)
    is_older = waiting is not None and waiting.made_at < turn.request.made_at and not turn.is_delivering
    must_give_way = is_older and turn.phase is Phase.PREPARING and not turn.prompt_ids
    if must_give_way:
        give_way(room, turn)
    return must_give_way


def give_way(room: Room, turn: Turn) -> None:
    """Other work has to go first, while this turn has no prompt running. Its request goes back in the queue."""
    if turn.prompt_ids:
        room.state.task.held_request_id = turn.request.id
    queue.put_in_order(room, _with_account(room, turn))
    _remove(room, turn)


def start_over(turn: Turn) -> None:
    """The session was lost before any prompt was sent. A new one has no earlier work to carry on from."""
    turn.prompts = [TurnPrompt(Reason.REQUEST)]


def take_up_a_waiting_request(room: Room) -> None:
    """So that it can be stopped as any turn is."""
    if room.state.turn is None and (request := models.waiting_request(room)):
        room.state.queue.remove(request)
        begin(room, request)


# Running


def send_prompt(room: Room, turn: Turn, session: Session, new_prompt_id: str) -> None:
    task, policy = room.state.task, AppliedPolicy.of(room.policy)
    if turn.phase is Phase.RESENDING and turn.sent_under:  # it goes to the OpenCode that seems to have lost it
        policy = replace(policy, runtime=turn.sent_under.runtime)
    _move(turn, Phase.RUNNING)
    turn.prompt.id = turn.prompt.id or new_prompt_id  # a lost prompt keeps its id, so that it cannot run twice
    turn.session, turn.sent_under, turn.last_step_was_final = session, policy, False
    room.note_followed(turn.prompt.id)
    # `/undo` covers a held request's earlier turn too.
    if not (turn.has_prompted_for(Reason.AFTER_STOP) and task.last_prompt_id and not task.is_undone):
        task.last_prompt_id, task.is_undone = turn.prompt_ids[0], False


def resend_prompt(room: Room, turn: Turn, without_media: bool) -> None:
    _move(turn, Phase.RESENDING)
    turn.prompt.resends += 1
    turn.prompt.without_media |= without_media
    room.call_within(0)


def lost_prompt_started(turn: Turn) -> None:
    _move(turn, Phase.RUNNING)


def follow_up(room: Room, turn: Turn, reason: Reason) -> None:
    """The prompt stopped short of an answer, so another asks the model to go on. A waiting steer is that other."""
    steer_id = next(iter(steering.waiting_prompt_ids(turn)), None)
    if steer_id is None:
        _move(turn, Phase.PREPARING)
    turn.prompts.append(TurnPrompt(reason, steer_id))
    room.note_followed(steer_id or "")
    room.in_flight.unconfirmed = None
    room.call_within(0)


def answered(room: Room, turn: Turn, outcome: Outcome) -> None:
    """The model has finished, and nothing went wrong."""
    if turn.request.outage and room.policy.fallback_models and turn.account.model:
        room.notify(f"That answer was by {code(turn.account.model)}.", None)
    if not turn.request.ship:
        decide(room, turn, outcome)
    elif steering.is_waiting(turn):  # it belongs to the work that is shipped
        follow_up(room, turn, Reason.AFTER_STOP)
    elif reason := turn.request.shipping.held_back:
        accounting.note_shipping(room, turn, "held back")
        fail(room, turn, Problem(shipping.held_back(room, reason)), "band-runtime")
    else:
        describing.name_the_work(room, turn)
        turn.request = turn.request.with_shipping(is_due=True, to_mend="")
        room.in_flight.is_up_to_date = False
        _stop_listening(room, turn)
        _move(turn, Phase.PREPARING)


# Delivering


def deliver_further(turn: Turn) -> None:
    (phase,) = NEXT_PHASES[turn.phase] - {Phase.PREPARING, Phase.RUNNING, Phase.PULL_REQUEST, Phase.OVER}
    _move(turn, phase)


def wait_for_the_pull_request(turn: Turn) -> None:
    _move(turn, Phase.PULL_REQUEST)


def mend(room: Room, turn: Turn, setback: str) -> None:
    """The model gets a setback to mend, and owes an answer again."""
    _move(turn, Phase.PREPARING)
    setbacks = turn.request.shipping.setbacks + 1
    turn.request = turn.request.with_shipping(is_due=False, setbacks=setbacks, to_mend=setback)
    turn.prompts = [*(prompt for prompt in turn.prompts if prompt.id), TurnPrompt(Reason.AFTER_SETBACK)]
    turn.shipment = turn.reply_step_id = None
    turn.instructions = turn.instructions or ""  # so that `/ship` is not looked up as a project's command
    turn.actions.discard(Action.DECLINED)
    room.in_flight.is_up_to_date = True  # it may be in the middle of a merge


# Ending


def decide(room: Room, turn: Turn, outcome: Outcome) -> bool:
    """Fix the turn's outcome, and have OpenCode stop. False if it already had one."""
    if (turn.outcome, outcome) == (Outcome.HELD, Outcome.CANCELLED):  # it is stopping, and would carry on later
        turn.outcome = outcome
        return True
    if turn.outcome:
        return False
    turn.outcome = outcome
    _move(turn, Phase.STOPPING if turn.has_a_prompt_out else Phase.OVER)
    _stop_listening(room, turn)
    return True


def _stop_listening(room: Room, turn: Turn) -> None:
    """To the model."""
    folding.summarise(room, turn)
    accounting.note_abandoned_asks(room, turn)
    if turn.asks:
        room.state.last_ask_closed_at = room.now
    turn.asks, turn.answers = [], {}
    room.in_flight.unconfirmed = None
    room.call_within(0)


def fail(room: Room, turn: Turn, problem: Problem, provider: str = "opencode", condition: str | None = None) -> None:
    if decide(room, turn, Outcome.FAILED):
        turn.error = room.report(turn.request, problem, provider, condition)


def hold(room: Room, turn: Turn) -> None:
    """Abandon the turn, and keep its request to carry on with later."""
    if turn.request.is_foreign:
        decide(room, turn, Outcome.CANCELLED)
    elif turn.has_given_its_answer and Action.REPLIED in turn.actions and not turn.request.ship:
        decide(room, turn, Outcome.REPLIED)
    elif decide(room, turn, Outcome.HELD) and len(turn.prompts) > 1:
        room.state.task.held_request_id = turn.request.id


def stopped(turn: Turn) -> None:
    """OpenCode is quiet, or there is no more that can be done to stop it."""
    if turn.phase is Phase.STOPPING:
        _move(turn, Phase.OVER)


def settle(room: Room, turn: Turn) -> None:
    if turn.claim is not ClaimState.SETTLED:
        room.settle(turn.request, turn.error, is_claimed=turn.claim is ClaimState.CLAIMED)
        turn.claim = ClaimState.SETTLED


def close_if_done(room: Room, turn: Turn) -> None:
    if turn.outcome is None or room.in_flight.is_claiming:  # a claim landing after the settlement would undo it
        return
    if turn.outcome is not Outcome.HELD:
        settle(room, turn)
    if turn.phase is not Phase.OVER:
        return
    if turn.usage.tokens and room.policy.narration != "quiet":
        room.post([posts.usage(turn.usage)])
    if turn.outcome is Outcome.HELD:
        queue.put_in_order(room, _with_account(room, turn))
    else:
        if turn.request.ship and turn.account.shipped is None:
            accounting.note_shipping(room, turn, "pushed" if turn.has_pushed else "not pushed")
        reason = turn.error or notices.how_far_it_shipped(turn)
        room.record(_with_account(room, turn), cast(Ending, turn.outcome.value), reason)
        tasks.note_outcome(room, turn, turn.outcome)
        outbox.answer_the_reviewer(room, turn)
        running.note_outcome(room, turn.request, turn.outcome)
        room.state.last_turn = LastTurn(turn.started_at, room.now, turn.request.requester)
        queue.count_exchange(room, turn)
    if turn.outcome in (Outcome.REPLIED, Outcome.SILENT):
        room.forget_conditions("failure:")
    room.effects.append(TurnEnded(turn.request.id, turn.outcome, room.now - turn.started_at, turn.error))
    _remove(room, turn)


def _with_account(room: Room, turn: Turn) -> Request:
    return replace(steering.put_back(room, turn, turn.request), account=accounting.so_far(room, turn))


def _remove(room: Room, turn: Turn) -> None:
    folding.summarise(room, turn)  # if it is giving way
    describing.note_changes(room, turn)
    steering.close(room, turn)
    tasks.note_use(room, room.state.task)
    room.state.turn = None
    room.in_flight.forget_turn()
