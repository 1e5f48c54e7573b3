"""A room's tasks: which one a request works in, and which one messages go on with.

Messages, and jobs that ask for nothing else, work in the *open* task. A request that is `fresh` or ships gets a task
that no person has worked in. That task is open afterwards only if no person had one open.
"""

from dataclasses import dataclass, replace

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.requests import FromForge, FromSchedule, Request
from band_opencode.core.model.worktrees import Folder
from band_opencode.core.output.text import code, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Session, Task, TaskState, Turn

MAX_TASKS = 200  # in a room. An older one is forgotten, and its branch stays in git.
MAX_EARLIER_SESSIONS = 100  # in a task

_STATE_AFTER = {Outcome.FAILED: TaskState.FAILED, Outcome.CANCELLED: TaskState.STOPPED}


@dataclass(frozen=True, slots=True)
class WayBack:
    """What a number in `/resume N` stands for."""

    task: Task
    session: Session | None


# For a turn


def assign(room: Room, request: Request) -> Task:
    task = _choose(room, request)
    _put_first(room, task)
    task.ended_in_a_delivery = False
    if task.worktree and not isinstance(request.origin, FromSchedule):  # that run was stopped before it began
        task.worktree = replace(task.worktree, is_to_start_over=False)
    task.is_a_persons |= request.origin.is_message and not request.ship
    if not task.title:
        task.title = one_line(room.readable(request))
        task.origin, task.started_at, task.base_branch = request.origin.label, room.now, request.base_branch
        if isinstance(request.origin, FromForge) and request.origin.event == "issue":
            task.issue = replace(request.origin, payload="")
    return task


def _choose(room: Room, request: Request) -> Task:
    state = room.state
    named = state.find_task(request.task)
    if named and (named.state is not TaskState.DONE or request.only_ships or request.is_follow_up):
        return named
    if last := _last_shipped_by_the_schedule(room, request):
        last.is_a_persons = False
        last.worktree = last.worktree and replace(last.worktree, is_to_start_over=True)
        if request.fresh:
            end_session(room, last)
        return last
    if request.fresh:
        project = state.open_task.project if request.project is None else (request.project or None)
        return _add(room, project)
    if request.ship:
        return _earlier_task_of_the_job(room, request) or _add(room, state.open_task.project)
    return state.open_task


def _last_shipped_by_the_schedule(room: Room, request: Request) -> Task | None:
    """One piece of work has one pull request, unless a person has taken it over."""
    if not (request.ship and isinstance(request.origin, FromSchedule)):
        return None
    for task in room.state.tasks:
        worktree = task.worktree
        is_its_own = task.origin == request.origin.label and task.project == room.state.open_task.project
        if is_its_own and worktree and (worktree.pushed or worktree.ship_output is not None):
            is_in_use = task.is_a_persons and (worktree.title or task.state is TaskState.STOPPED)
            return None if is_in_use or task.state is TaskState.DONE else task
    return None


def _earlier_task_of_the_job(room: Room, request: Request) -> Task | None:
    """A job that is not `fresh` goes on where it was, unless that could push other work, or work that failed."""
    last = next((task for task in room.state.tasks if task.origin == request.origin.label), None)
    if last is None or last.is_a_persons or last.base_branch or last.project != room.state.open_task.project:
        return None
    return last if last.ended_in_a_delivery and last.state is not TaskState.DONE else None


def move_to_a_new_task(room: Room, turn: Turn) -> None:
    """The turn's own can no longer be worked in."""
    old = room.state.task
    new = _add(room, old.project)
    turn.request = replace(turn.request, task=new.number)
    assign(room, turn.request)
    if old is room.state.open_task:
        _open(room, new)


def note_outcome(room: Room, turn: Turn, outcome: Outcome) -> None:
    state, task = room.state, room.state.task
    task.ended_in_a_delivery = turn.request.ship and outcome not in _STATE_AFTER
    if outcome in _STATE_AFTER:
        task.state = _STATE_AFTER[outcome]
    elif turn.shipment and turn.shipment.commits:
        task.state = TaskState.SHIPPED
    elif turn.account.files or task.state is not TaskState.SHIPPED:
        task.state = TaskState.OPEN
    if task is state.open_task or task.is_a_persons or turn.request.is_follow_up:
        return
    if not state.open_task.is_a_persons:
        _open(room, task)
    elif not state.is_muted:
        room.notify(f"Messages go on with {name(state.open_task)}. `/tasks` shows the way to this task.", None)


# For commands


def open_new(room: Room, project: str | None) -> Task:
    task = _add(room, project)
    _open(room, task)
    return task


def go_back(room: Room, task: Task, session: Session | None) -> None:
    """Open an earlier task. With no session, the next message starts one."""
    _open(room, task)
    if session is None or session != task.session:
        end_session(room, task)
        task.earlier_sessions = [each for each in task.earlier_sessions if each != session]
        task.session = session
        if task.worktree is None:  # then its session is all that it is
            task.title = session.topic if session else ""
    task.is_a_persons = True
    if task.state is TaskState.DONE:
        task.state = TaskState.OPEN


def ask_which_is_meant(room: Room, command: str) -> str | None:
    """Just after another task's turn, a command may be meant for that one. This asks once."""
    last, meant = room.state.tasks[0], room.state.open_task
    if last is meant or room.state.turn:
        return None
    _put_first(room, meant)
    return (
        f"The last turn was in {name(last)}, but `/{command}` acts on {name(meant)}, so I did nothing. "
        "Send it again if you mean that, or `/resume` the other task by its number in `/tasks`."
    )


def end_session(room: Room, task: Task) -> None:
    if task.session:
        task.earlier_sessions = [replace(task.session, left_at=room.now), *task.earlier_sessions][:MAX_EARLIER_SESSIONS]
    task.session = task.last_prompt_id = task.first_refused_prompt_id = task.held_request_id = None
    task.history, task.context_tokens, task.effective = "", 0, Choices()
    task.needs_history = task.is_undone = False


def ways_back(room: Room) -> list[WayBack]:
    """Every session but the open task's own, newest first, and then the branches that have none."""
    state, ways = room.state, []
    for task in state.tasks:
        sessions = [*([task.session] if task.session and task is not state.open_task else []), *task.earlier_sessions]
        ways += [WayBack(task, session) for session in sessions]
        if not sessions and task.worktree and task is not state.open_task:
            ways.append(WayBack(task, None))
    return sorted(ways, key=lambda way: (way.session is None, -way.session.left_at if way.session else 0))


def is_gone(room: Room, way: WayBack) -> bool:
    """OpenCode ties a session to its folder."""
    worktree, directory = way.task.worktree, way.session.directory if way.session else ""
    if not room.policy.has_own_branches:
        return False
    if worktree is None:
        return bool(directory)
    return worktree.folder is Folder.DELETED or directory not in ("", worktree.directory)


def name(task: Task) -> str:
    if task.title:
        return f'"{task.title}"'
    return code(task.worktree.branch) if task.worktree else "a new task"


def note_use(room: Room, task: Task) -> None:
    if task.session:
        task.session = replace(task.session, left_at=room.now)


def _add(room: Room, project: str | None) -> Task:
    state = room.state
    state.tasks_made += 1
    task = Task(state.tasks_made, project)
    _forget_old_tasks(room)
    state.tasks.insert(0, task)
    return task


def _open(room: Room, task: Task) -> None:
    state = room.state
    if task is not state.open_task:
        note_use(room, state.open_task)
    state.open_task_number = task.number
    _put_first(room, task)


def _put_first(room: Room, task: Task) -> None:
    room.state.tasks = [task, *(each for each in room.state.tasks if each is not task)]


def is_needed(room: Room, task: Task) -> bool:
    state = room.state
    return task is state.open_task or any(request.task == task.number for request in state.open_requests)


def _forget_old_tasks(room: Room) -> None:
    state = room.state
    state.tasks = [task for task in state.tasks if not task.is_empty or is_needed(room, task)]
    for task in state.tasks[MAX_TASKS - 1 :]:
        worktree = task.worktree
        if is_needed(room, task) or task.has_an_open_pull_request or (worktree and worktree.is_on_disk):
            continue
        state.tasks.remove(task)
        if worktree and not worktree.was_unused and task.state not in (TaskState.SHIPPED, TaskState.DONE):
            text = f"I remember {MAX_TASKS} tasks here, so {name(task)} is off the list."
            room.notify(f"{text} Its work stays on the local branch {code(worktree.branch)}.", None)
