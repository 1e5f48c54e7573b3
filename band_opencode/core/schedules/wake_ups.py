"""The model's own one-off schedules. One for each turn and only so many in a row, so it cannot keep itself alive."""

from band_opencode.core.events import ToolWakeUp
from band_opencode.core.model.requests import FromSchedule
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.core.room import Room
from band_opencode.core.schedules import running, timing
from band_opencode.core.state import Action, Turn

MAX_IN_A_ROW = 10
MAX_WAITING = 10  # in one room
MAX_DELAY_S = 7 * 86_400


def refusal(room: Room, turn: Turn, note: str) -> str | None:
    """Words for the model."""
    if turn.request.is_foreign:  # its own background subagent starts such a turn, which would begin the count again
        return "This turn was started from inside OpenCode, so it cannot set a wake-up. Tell the room what to check."
    if _so_far(turn) >= MAX_IN_A_ROW:
        return (
            f"You have been woken {MAX_IN_A_ROW} times in a row, which is the limit. Tell the room where things stand."
        )
    if sum(schedule.wake_ups > 0 and schedule.name != turn.wake_up for schedule in room.state.schedules) >= MAX_WAITING:
        return f"{MAX_WAITING} wake-ups are already waiting in this room, which is the limit."
    return running.why_no_more(room, note)


def set_for(room: Room, action: ToolWakeUp) -> None:
    """A second call in one turn replaces the first."""
    turn = room.state.undecided_turn(action.turn)
    if turn is None or refusal(room, turn, action.note):
        return
    if earlier := turn.wake_up and running.find(room, turn.wake_up):
        room.state.schedules.remove(earlier)
    # Its answer goes to a person: an agent would answer back, and so start the count again.
    listener = room.listener_for(turn.request) or room.owner
    work = ScheduledWork(room.agent.secrets.mask(action.note), cron=None)
    schedule = running.add(room, work, listener, action.delay_s, wake_ups=_so_far(turn) + 1)
    turn.wake_up, schedule.task = schedule.name, turn.request.task
    turn.actions.add(Action.ACTED)
    when = timing.spelled(schedule.next_at, schedule.timezone)
    room.notify(f"I will come back to this on {when}. `/schedules remove {schedule.name}` calls that off.", None)


def _so_far(turn: Turn) -> int:
    origin = turn.request.origin
    return origin.wake_ups if isinstance(origin, FromSchedule) else 0
