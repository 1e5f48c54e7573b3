"""Keeps a room's schedules. An occurrence becomes a request, or a skipped entry in the history, in one commit."""

from collections.abc import Mapping
from functools import partial
from itertools import islice, takewhile

from band_opencode.core.forge import fixes
from band_opencode.core.model.chat import Person
from band_opencode.core.model.requests import FromSchedule, Request
from band_opencode.core.model.schedules import Schedule, ScheduledWork
from band_opencode.core.model.usage import DAY_S
from band_opencode.core.room import Room
from band_opencode.core.schedules import timing
from band_opencode.core.state import Outcome
from band_opencode.core.turn import queue

MAX_SCHEDULES = 100  # that people and the model have set in one room
MAX_PROMPT_CHARS = 10_000
MAX_FAILURES = 5
MAX_MISSED_LISTED = 100


def add(room: Room, work: ScheduledWork, set_by: Person, delay_s: float = 0, wake_ups: int = 0) -> Schedule:
    room.state.schedules_made += 1
    name = str(room.state.schedules_made)
    schedule = Schedule(name, work, set_by, next_at=room.now + delay_s, timezone=room.timezone, wake_ups=wake_ups)
    _plan_next(room, schedule)
    room.state.schedules.append(schedule)
    return schedule


def why_no_more(room: Room, prompt: str) -> str | None:
    if sum(schedule.set_by is not None for schedule in room.state.schedules) >= MAX_SCHEDULES:
        return f"This room has {MAX_SCHEDULES} schedules, which is the limit. `/schedules remove NAME` frees a place."
    if len(prompt) > MAX_PROMPT_CHARS:
        return f"A schedule's text can have at most {MAX_PROMPT_CHARS:,} characters."
    return None


def configure(room: Room, by_name: Mapping[str, ScheduledWork]) -> None:
    """Match the config. A schedule whose times are unchanged keeps its place, so nothing fires early or again."""
    state = room.state
    for gone in [schedule for schedule in state.schedules if not schedule.set_by and schedule.name not in by_name]:
        remove(room, gone.name)
        cause = "the config no longer has it, or its `room` no longer matches only this room"
        room.notify(f"Schedule {gone.name} has ended: {cause}.", room.human_in_charge())
    for name, work in by_name.items():
        if (schedule := find(room, name)) is None:
            schedule = Schedule(name, work, set_by=None, next_at=room.now, timezone=room.timezone)
            state.schedules.append(schedule)
            _plan_next(room, schedule)
        has_new_times = schedule.work.cron != work.cron
        schedule.work = work
        if has_new_times:
            _plan_next(room, schedule)
    room.in_flight.knows_configured_schedules = True


def remove(room: Room, name: str) -> None:
    """With its run that is still waiting."""
    state = room.state
    state.schedules = [schedule for schedule in state.schedules if schedule.name != name]
    fixes.drop_waiting(room, partial(is_run_of, name), "Its schedule was removed.")


def waiting_runs(room: Room, name: str) -> list[Request]:
    return [request for request in room.state.queue if is_run_of(name, request)]


def is_run_of(name: str, request: Request) -> bool:
    return isinstance(request.origin, FromSchedule) and request.origin.name == name


def find(room: Room, name: str) -> Schedule | None:
    return next((schedule for schedule in room.state.schedules if schedule.name == name), None)


def correct_for_the_clock(room: Room) -> None:
    """An occurrence that was planned by a clock that ran ahead must not keep the real ones from running."""
    for schedule in room.state.schedules:
        if schedule.last_at > room.now + DAY_S:
            schedule.last_at = 0
        if schedule.next_at > room.now:
            _plan_next(room, schedule)


def fire_due(room: Room) -> None:
    for schedule in list(room.state.schedules):
        if schedule.set_by is None and not room.in_flight.knows_configured_schedules:
            continue  # the config may no longer have it
        if schedule.timezone != room.timezone and schedule.next_at > room.now:
            _plan_next(room, schedule)
        if schedule.work.cron is None:
            if not schedule.is_paused and room.is_due(schedule.next_at):
                room.state.schedules.remove(schedule)
                _run_or_skip(room, schedule, schedule.next_at)
        elif room.is_due(schedule.next_at):
            schedule.last_at = _skip_all_but_the_newest(room, schedule, schedule.work.cron)
            _run_or_skip(room, schedule, schedule.last_at)
            _plan_next(room, schedule)
            room.wake_at(schedule.next_at)


def run_now(room: Room, schedule: Schedule) -> str | None:
    """Returns why it cannot."""
    request = _request(room, schedule, room.now)
    if reason := _obstacle(room, request):
        return reason
    if schedule.work.cron is None:
        room.state.schedules.remove(schedule)
    queue.put_in_order(room, request)
    return None


def note_outcome(room: Room, request: Request, outcome: Outcome) -> None:
    schedule = find(room, request.origin.name) if isinstance(request.origin, FromSchedule) else None
    if schedule is None or outcome is Outcome.CANCELLED:
        return
    schedule.failures = schedule.failures + 1 if outcome is Outcome.FAILED else 0
    if schedule.failures >= MAX_FAILURES:
        _pause(room, schedule, f"it has failed {schedule.failures} times in a row")


def _plan_next(room: Room, schedule: Schedule) -> None:
    schedule.timezone = room.timezone
    if schedule.work.cron:
        after = max(room.now, schedule.last_at)
        schedule.next_at = next(timing.occurrences(schedule.work.cron, schedule.timezone, after))


def _skip_all_but_the_newest(room: Room, schedule: Schedule, cron: str) -> float:
    later = takewhile(lambda at: at <= room.now, timing.occurrences(cron, schedule.timezone, schedule.next_at))
    *missed, newest = [schedule.next_at, *islice(later, MAX_MISSED_LISTED)]
    reason = "the bridge was not running"
    for at in missed:
        _skip(room, schedule, at, reason)
    if len(missed) == MAX_MISSED_LISTED and (real_newest := timing.newest(cron, schedule.timezone, room.now)) > newest:
        until = timing.spelled(real_newest, schedule.timezone)
        _skip(room, schedule, newest, f"{reason}. So was every later one before {until}")
        return real_newest
    return newest


def _run_or_skip(room: Room, schedule: Schedule, at: float) -> None:
    request = _request(room, schedule, at)
    if schedule.is_paused:
        _skip(room, schedule, at, "it is paused")
        return
    is_allowed = _may_still_run(room, schedule)
    if is_allowed:
        reason = _obstacle(room, request)
    else:
        reason = f"@{request.requester.label}, who set it up, may no longer do so"
    if reason is None:
        queue.put_in_order(room, request)
        return
    _skip(room, schedule, at, reason)
    if schedule.work.cron is None:  # there is no next time
        room.notify(f"I skipped {request.origin.label}, because {reason}.", room.listener_for(request))
    elif not is_allowed:
        _pause(room, schedule, reason)


def _may_still_run(room: Room, schedule: Schedule) -> bool:
    if schedule.set_by is None or room.is_approver(schedule.set_by):
        return True
    return schedule.wake_ups > 0 and room.may_prompt(schedule.set_by)


def _obstacle(room: Room, request: Request) -> str | None:
    if room.state.is_removed:
        return "the agent is no longer in the room"
    if any(other.origin == request.origin for other in room.state.open_requests):
        return "its last run has not finished"
    return None if queue.has_room_for(room, request) else "the room's queue is full"


def _pause(room: Room, schedule: Schedule, why: str) -> None:
    schedule.is_paused = True
    room.audit(None, f"schedule {schedule.name}", "paused", why)
    request = _request(room, schedule, room.now)
    remedy = f"`/schedules resume {schedule.name}` starts it again."
    room.notify(f"I have paused {request.origin.label}: {why}. {remedy}", room.listener_for(request))


def _skip(room: Room, schedule: Schedule, at: float, reason: str) -> None:
    when = timing.spelled(at, schedule.timezone)
    room.record(_request(room, schedule, at), "skipped", f"The run of {when} was skipped: {reason}.")


def _request(room: Room, schedule: Schedule, at: float) -> Request:
    origin, work = FromSchedule(schedule.name, schedule.wake_ups), schedule.work
    request_id = f"schedule:{room.id}:{schedule.name}:{at:.3f}"
    requester = schedule.set_by or room.owner
    return Request(
        request_id, origin, requester, work.prompt, room.band_now, task=schedule.task, fresh=work.fresh, ship=work.ship
    )
