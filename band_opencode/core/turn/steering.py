"""`/steer`: words for the turn that is running.

They go into the session as one more prompt. If the model gets them as part of that turn, they share its outcome. If the
turn ends first, they get a turn of their own, under the same prompt id, so that they still run only once.
"""

from dataclasses import replace
from typing import cast

from band_opencode.core.effects import Prompt
from band_opencode.core.model.history import Ending
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Outcome, Phase, Steer, Turn
from band_opencode.core.turn import prompting, queue

MAX_STEERS = 20  # for one turn
LOOK_AGAIN_S = 0.3


def take_note(room: Room, turn: Turn, seen: Observation) -> None:
    given = [*seen.joined_prompt_ids, *([turn.prompt.id] if seen.progress is not Progress.LOST else [])]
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


def waiting_prompt_id(turn: Turn) -> str | None:
    """Of the first steer that was sent and that the run never got to. It may have begun a run of its own."""
    ids = (steer.request.prompt_id for steer in _apart(turn))
    return next(filter(None, ids), None)


def gather(room: Room, turn: Turn) -> None:
    """Steers that met a turn's end together are answered together, in the turn of the first."""
    turn.steers = [Steer(request) for request in room.state.queue if request.prompt_id]
    room.state.queue = [request for request in room.state.queue if not request.prompt_id]


def _apart(turn: Turn) -> list[Steer]:
    """Those that have neither joined the run, nor gone with one of the turn's own prompts."""
    return [s for s in turn.steers if not s.has_joined and s.request.prompt_id not in turn.prompt_ids]


def _next_unsent(room: Room, turn: Turn) -> Steer | None:
    unsent = (steer for steer in _apart(turn) if steer.request.id not in room.in_flight.steers_sent)
    return None if turn.outcome else next(unsent, None)


def close(room: Room, turn: Turn) -> None:
    for steer in turn.steers:
        if steer.has_joined or turn.outcome is Outcome.CANCELLED or _is_read_on_resuming(room, turn, steer):
            _share_the_outcome(room, turn, steer)
        else:
            has_its_own_prompt = steer.request.prompt_id not in turn.prompt_ids and room.is_current(turn.session)
            may_be_running = has_its_own_prompt and turn.outcome is not Outcome.HELD
            queue.put_in_order(room, steer.request if may_be_running else replace(steer.request, prompt_id=None))


def _is_read_on_resuming(room: Room, turn: Turn, steer: Steer) -> bool:
    """It is in the session, so the model gets it when the held request goes on. Sending it again would double it."""
    will_resume = turn.outcome is Outcome.HELD and room.state.task.held_request_id == turn.request.id
    return will_resume and steer.request.id in room.in_flight.steers_sent


def _share_the_outcome(room: Room, turn: Turn, steer: Steer) -> None:
    outcome = turn.outcome if turn.outcome and turn.outcome is not Outcome.HELD else Outcome.SILENT
    room.settle(steer.request, turn.error)
    room.record(steer.request, cast(Ending, outcome.value), turn.error or "It steered the turn that was running.")
