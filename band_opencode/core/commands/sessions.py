"""Commands that list a room's tasks and sessions, start another, or go back to one."""

from band_opencode.core import tasks
from band_opencode.core.commands.control import cancel_turn, index_of
from band_opencode.core.forge import outbox
from band_opencode.core.model.worktrees import Folder
from band_opencode.core.output.text import code, duration, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation, Session, Task
from band_opencode.core.tasks import WayBack
from band_opencode.core.turn import lifecycle, models


def list_tasks(room: Room, invocation: Invocation) -> str:
    state, ways = room.state, tasks.ways_back(room)
    waiting = [request for request in state.queue if request.task is None and (request.fresh or request.ship)]
    lines = [f'- "{one_line(room.agent.secrets.mask(request.body))}": **queued**' for request in reversed(waiting)]
    lines += [_task_line(room, task, ways) for task in state.tasks if not task.is_empty or task.title]
    return "\n".join(["Tasks, newest first:", *lines]) if lines else "This room has had no task yet."


def _task_line(room: Room, task: Task, ways: list[WayBack]) -> str:
    state, worktree = room.state, task.worktree
    facts = [f"**{'running' if state.turn and task is state.task else task.state}**"]
    if task.started_at:
        facts.append(f"{duration(room.now - task.started_at)} old")
    if worktree:
        branch = code(worktree.branch)
        facts.append(f"{branch} (deleted)" if worktree.folder is Folder.DELETED else branch)
        if task.pull_requests:
            newest = task.pull_requests[0]
            earlier = "" if newest is task.pull_request else "earlier: "
            facts.append(f"{earlier}{newest.url} ({newest.state})")
        elif worktree.ship_link:
            facts.append(worktree.ship_link)
        if outbox.is_waiting(room, task):
            facts.append("its pull request waits for the forge")
    numbers = (n for n, way in enumerate(ways, 1) if way.task is task and not tasks.is_gone(room, way))
    if task is state.open_task:
        facts.append("messages go here")
    elif number := next(numbers, None):
        facts.append(f"`/resume {number}`")
    return f"- {tasks.name(task)}: {' · '.join(facts)}"


def list_sessions(room: Room, invocation: Invocation) -> str:
    session, ways = room.state.open_task.session, tasks.ways_back(room)
    current = f"Now: {_session_name(session) if session else 'a new session starts with the next message'}"
    if not ways:
        return f"{current}\nThere are no earlier sessions."
    earlier = (f"{number}. {_way_name(way)}" for number, way in enumerate(ways, 1))
    return "\n".join([current, "Earlier, newest first:", *earlier, "", "`/resume N` goes back to one."])


def new(room: Room, invocation: Invocation) -> str:
    is_fresh = invocation.argument.lower().lstrip("-–—") == "fresh"  # phones turn two hyphens into a dash
    if invocation.argument and not is_fresh:
        return "`/new` takes nothing after it but `--fresh`, so I did nothing."
    if is_fresh and (reason := _why_the_task_must_stay(room)):
        return reason
    stopped, left = _stop_the_open_tasks_turn(room, invocation), room.state.open_task
    if is_fresh:
        tasks.open_new(room, left.project).is_a_persons = True
    else:
        tasks.go_back(room, left, None)
    if is_fresh and left.worktree:
        return (
            f"{stopped}The next message starts a fresh session on a new branch. "
            f"Any unshipped work on {code(left.worktree.branch)} is kept, and `/resume` goes back to it."
        )
    has_no_branch = is_fresh and not room.policy.has_own_branches
    same_files = " With no branch of my own, I keep the same files." if has_no_branch else ""
    return f"{stopped}The next message starts a fresh session. `/sessions` lists the earlier ones.{same_files}"


def resume(room: Room, invocation: Invocation) -> str:
    state, ways = room.state, tasks.ways_back(room)
    if (index := index_of(invocation.argument, ways)) is None:
        return "Use `/resume N` with a number from `/sessions` or `/tasks`."
    way = ways[index]
    if reason := _why_the_task_must_stay(room):
        return reason
    if tasks.is_gone(room, way):
        return "I cannot go back to that session: its folder and its branch are gone."
    if state.turn and way.task is state.task and way.task is not state.open_task:
        return "That task is running. Wait for it, or `/stop` it first."
    stopped = _stop_the_open_tasks_turn(room, invocation)
    tasks.go_back(room, way.task, way.session)
    place = f"session {_way_name(way)}" if way.session else _way_name(way)
    return f"{stopped}Back in {place}."


def _why_the_task_must_stay(room: Room) -> str | None:
    """A waiting `/done` acts on the task that is open when it runs, which may be after a restart."""
    if any(each.name == "done" for each in room.state.pending_commands):
        return "`/done` is still under way, so I did nothing. Try again when it has answered."
    return None


def _stop_the_open_tasks_turn(room: Room, invocation: Invocation) -> str:
    """Another task's turn goes on, and so does shipping."""
    state, waiting = room.state, models.waiting_request(room)
    if waiting and waiting.task == state.open_task_number:
        lifecycle.take_up_a_waiting_request(room)
    is_in_the_way = state.turn and state.task is state.open_task and not state.turn.is_delivering
    return "I stopped the running turn. " if is_in_the_way and cancel_turn(room, invocation) else ""


def _way_name(way: WayBack) -> str:
    return _session_name(way.session) if way.session else tasks.name(way.task)


def _session_name(session: Session) -> str:
    return f'"{session.topic}" ({code(session.id)})' if session.topic else code(session.id)
