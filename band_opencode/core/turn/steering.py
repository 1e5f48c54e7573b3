"""`/steer`: words for the turn that is running.

They go into the session as one more prompt. If the model gets them as part of that turn, they share its outcome. If the
turn ends first, they get a turn of their own, under the same prompt id, so that they still run only once. If it is
held, they wait with it. A steer counts as heard only when the session shows it.
"""

from dataclasses import replace
from typing import cast

from band_opencode.core.effects import Prompt
from band_opencode.core.model.history import Ending
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.requests import Request
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Outcome, Phase, Steer, Task, Turn
from band_opencode.core.turn import prompting, queue

MAX_STEERS = 20  # for one turn
LOOK_AGAIN_S = 0.3


def take_note(room: Room, turn: Turn, seen: Observation) -> None:
    has_begun = seen.next_prompt_id if seen.progress is Progress.BUSY else seen.progress is not Progress.LOST
    given = [*seen.joined_prompt_ids, *([turn.prompt.id] if has_begun else [])]
    for steer in turn.steers:
        if not steer.has_joined and (prompt_id := steer.request.prompt_id) and prompt_id in given:
            steer.has_joined = True
            room.note_followed(prompt_id)
            turn.reply_step_id = None  # what the model said before is no answer to this
            turn.actions.discard(Action.DECLINED)
    unsent = _next_unsent(room, turn)
    if unsent and seen.progress is Progress.BUSY and seen.next_prompt_id:
        unsent.request = replace(unsent.request, prompt_id=unsent.request.prompt_id or seen.next_prompt_id)
        room.in_flight.steer_to_send = unsent
        room.call_within(0)


def hurry(room: Room, turn: Turn) -> None:
    """A run takes a steer only once it has begun, and no event need announce that."""
    if turn.phase is Phase.RUNNING and _next_unsent(room, turn):
        room.call_within(LOOK_AGAIN_S)


def take_prompt(room: Room, turn: Turn) -> Prompt | None:
    """After a crash or a failed call it is sent again, under the same id."""
    steer, room.in_flight.steer_to_send = room.in_flight.steer_to_send, None
    if steer is None or turn.outcome:
        return None
    room.in_flight.steers_sent.add(steer.request.id)
    return prompting.steer(room, turn, steer.request)


def carry_into(room: Room, turn: Turn, prompt: Prompt) -> Prompt:
    """What is waiting goes with the turn's next prompt. One that is sent again may yet run as it first was."""
    for steer in turn.steers:
        if steer.request.prompt_id is None and not turn.prompt.resends:
            steer.request = replace(steer.request, prompt_id=prompt.id)
    carried = [steer.request for steer in turn.steers if steer.request.prompt_id == prompt.id]
    texts = [prompting.quoted(room, request, prompt.id) for request in carried]
    return replace(prompt, text="\n".join([prompt.text, *texts]))


def is_waiting(turn: Turn) -> bool:
    return bool(_apart(turn))


def waiting_prompt_ids(turn: Turn) -> tuple[str, ...]:
    """Of the steers that may have been sent, and that the run has not got to. One may have begun a run of its own."""
    return tuple(steer.request.prompt_id for steer in _apart(turn) if steer.request.prompt_id)


def gather(room: Room, turn: Turn) -> None:
    """Steers that may be in the session belong to its next turn, since the model will read them then."""
    state = room.state
    steers = (request for request in state.queue if request.prompt_id or request.stranded_in)
    found = [request for request in steers if request.task == turn.request.task]
    state.queue = [request for request in state.queue if request not in found]
    turn.steers = [Steer(taken_up(state.task, request)) for request in found]


def _apart(turn: Turn) -> list[Steer]:
    """Those that have neither joined the run, nor gone with one of the turn's own prompts."""
    return [s for s in turn.steers if not s.has_joined and s.request.prompt_id not in turn.prompt_ids]


def _next_unsent(room: Room, turn: Turn) -> Steer | None:
    unsent = (steer for steer in _apart(turn) if steer.request.id not in room.in_flight.steers_sent)
    return None if turn.outcome else next(unsent, None)


def close(room: Room, turn: Turn) -> None:
    for steer in turn.steers:
        if steer.has_joined or turn.outcome is Outcome.CANCELLED:
            _share_the_outcome(room, turn, steer)
        elif turn.outcome is Outcome.HELD and steer.request.prompt_id is None:
            queue.put_in_order(room, left_for(room, turn.request, steer.request))
        else:
            queue.put_in_order(room, put_back(room, turn, steer.request))


def left_for(room: Room, held: Request, steer: Request) -> Request:
    """It joins the held request's next turn."""
    task = room.state.find_task(held.task)
    return replace(steer, task=held.task, stranded_in=task.session.id if task and task.session else None)


def put_back(room: Room, turn: Turn, request: Request) -> Request:
    """It keeps its prompt id: after a lost answer or a restart, only the session can say whether it arrived."""
    task = room.state.task
    has_left_the_session = turn.session is not None and not room.is_current(turn.session)
    if not (request.prompt_id and task.session) or has_left_the_session or request.id == task.held_request_id:
        return replace(request, prompt_id=None)
    return replace(request, stranded_in=task.session.id if turn.outcome in (None, Outcome.HELD) else None)


def taken_up(task: Task, request: Request) -> Request:
    """A prompt id is good for one session only."""
    is_elsewhere = request.stranded_in not in (None, task.session and task.session.id)
    return replace(request, prompt_id=None if is_elsewhere else request.prompt_id, stranded_in=None)


def _share_the_outcome(room: Room, turn: Turn, steer: Steer) -> None:
    if turn.outcome is None or turn.outcome is Outcome.HELD:
        outcome, reason = Outcome.SILENT, "It was added to a request that then had to wait. See that one's outcome."
    elif steer.has_joined:
        outcome, reason = turn.outcome, "It steered the turn that was running."
    else:
        outcome, reason = turn.outcome, "The turn that it was for was stopped."
    room.settle(steer.request, turn.error)
    room.record(steer.request, cast(Ending, outcome.value), turn.error or reason)
