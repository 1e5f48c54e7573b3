"""What in a room would otherwise go unnoticed until the morning."""

from collections.abc import Iterator

from band_opencode.core.forge import fixes, outbox
from band_opencode.core.model.requests import FromSchedule
from band_opencode.core.model.schedules import Schedule
from band_opencode.core.output.text import counted, duration
from band_opencode.core.room import Room
from band_opencode.core.schedules import running
from band_opencode.core.state import Task, TaskState
from band_opencode.core.status import Attention, AttentionKind
from band_opencode.core.tasks import name
from band_opencode.core.turn import models, queue

OVERDUE_AFTER_S = 3600


def needed_in(room: Room, now: float) -> Iterator[Attention]:
    for kind, text in _findings(room, now):
        yield Attention(kind, room.state.title or room.id, room.agent.secrets.mask(text))


def _findings(room: Room, now: float) -> Iterator[tuple[AttentionKind, str]]:
    state = room.state
    if state.is_removed:
        return
    for schedule in state.schedules:
        if schedule.is_paused:
            cause = f" after {counted(schedule.failures, 'failure')}" if schedule.failures else ""
            yield "paused_schedule", f"Schedule {schedule.name} is paused{cause}."
        elif (late_s := _lateness(room, schedule, now)) > OVERDUE_AFTER_S:
            yield "overdue_schedule", f"Schedule {schedule.name} is {duration(late_s)} overdue."
    obstacle = _obstacle(room)
    for request in state.open_requests if obstacle else ():
        text = f"A request from {request.source} cannot run: the room is {obstacle}."
        if outage := request.outage:
            wait_s = models.next_try_at(room, outage) - now
            text += f" {outage.reason}" + (f" The next try is in {duration(wait_s)}." if wait_s > 0 else "")
        yield "waiting_request", text
    for task in state.tasks:
        if task.worktree and outbox.is_waiting(room, task):
            yield "waiting_request", f"The pull request of {name(task)} waits for the forge."
        if trouble := _why_it_needs_a_person(room, task):
            yield "task_needs_a_person", f"Task {name(task)} {trouble}"


def _obstacle(room: Room) -> str | None:
    """What keeps the room's requests waiting, other than a turn that is getting on with its work."""
    state, turn = room.state, room.state.turn
    if turn is None:
        return queue.obstacle(room) if state.queue else None
    if "down" in state.told:
        return "waiting for OpenCode"
    if "busy" in state.told:
        return "waiting for other work in its session"
    is_only_trying = turn.request.outage and turn.request.outage.has_waited and not turn.has_acted
    return "waiting for the model" if is_only_trying else None


def _lateness(room: Room, schedule: Schedule, now: float) -> float:
    """Its time has come, and its run has not begun."""
    runs, turn = running.waiting_runs(room, schedule.name), room.state.turn
    if turn and not turn.prompt_ids and running.is_run_of(schedule.name, turn.request):
        runs.append(turn.request)
    due_at = [room.time_of(run) for run in runs if run.account is None]
    return now - min([schedule.next_at, *due_at])


def _why_it_needs_a_person(room: Room, task: Task) -> str | None:
    pull, worktree = task.pull_request, task.worktree
    if pull and pull.state == "conflicting" and task.state is not TaskState.SHIPPED:
        return f"conflicts with its base: {pull.url}"
    is_still_red = pull.state == "failing" if pull else task.state is not TaskState.DONE
    if fixes.GAVE_UP in task.head.handled and is_still_red:
        return f"still fails CI after {fixes.MAX_TRIES} tries."
    if task.state is TaskState.FAILED and worktree and worktree.is_ready and not _has_run_well_since(room, task):
        return f"has failed, on the branch {worktree.branch}."
    return None


def _has_run_well_since(room: Room, task: Task) -> bool:
    """A schedule does the same job each time, so a good run makes up for those that failed."""
    in_good_order = [FromSchedule(each.name).label for each in room.state.schedules if not each.failures]
    return task.origin in in_good_order and not task.is_a_persons
