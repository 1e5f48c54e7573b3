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
from band_opencode.core.state import Outcome, Steer, Turn
from band_opencode.core.turn import prompting, queue

MAX_STEERS = 20  # for one turn


def take_note(room: Room, turn: Turn, seen: Observation) -> None:
    given = [*seen.joined_prompt_ids, *([turn.prompt.id] if seen.progress is not Progress.LOST else [])]
    for steer in turn.steers:
        steer.has_joined |= steer.request.prompt_id in given
    unsent = next((steer for steer in turn.steers if not steer.has_joined and not steer.request.prompt_id), None)
    if unsent and seen.progress is Progress.BUSY and seen.next_prompt_id and not turn.outcome:
        unsent.request = replace(unsent.request, prompt_id=seen.next_prompt_id)
        room.note_followed(seen.next_prompt_id)
        room.in_flight.steer_to_send = unsent
        room.call_within(0)


def take_prompt(room: Room, turn: Turn) -> Prompt | None:
    """It is sent once. One that a crash or a failed call kept from arriving gets its own turn afterwards."""
    steer, room.in_flight.steer_to_send = room.in_flight.steer_to_send, None
    return prompting.steer(room, turn, steer.request) if steer and not turn.outcome else None


def carry_into(room: Room, turn: Turn, follow_up: Prompt) -> Prompt:
    """What the interrupted prompt never got to goes with the one that follows it up."""
    for steer in turn.steers:
        if not steer.has_joined:
            steer.request = replace(steer.request, prompt_id=follow_up.id)
    carried = [steer.request for steer in turn.steers if steer.request.prompt_id == follow_up.id]
    texts = [prompting.quoted(room, request, follow_up.id) for request in carried]
    return replace(follow_up, text="\n".join([follow_up.text, *texts]))


def close(room: Room, turn: Turn) -> None:
    for steer in turn.steers:
        if steer.has_joined or turn.outcome is Outcome.CANCELLED:
            _share_the_outcome(room, turn, steer)
        else:
            has_its_own_prompt = steer.request.prompt_id not in turn.prompt_ids and room.is_current(turn.session)
            may_be_running = has_its_own_prompt and turn.outcome is not Outcome.HELD
            queue.put_in_order(room, steer.request if may_be_running else replace(steer.request, prompt_id=None))


def _share_the_outcome(room: Room, turn: Turn, steer: Steer) -> None:
    outcome = turn.outcome if turn.outcome and turn.outcome is not Outcome.HELD else Outcome.SILENT
    room.settle(steer.request, turn.error)
    room.record(steer.request, cast(Ending, outcome.value), turn.error or "It steered the turn that was running.")
