"""Commands that land a task's work: ship its branch, clear its worktree, or move to another project."""

import re
from dataclasses import replace

from band_opencode.core import jobs, tasks
from band_opencode.core.commands.changes import BUSY
from band_opencode.core.jobs import Steps
from band_opencode.core.model.requests import Shipping
from band_opencode.core.model.worktrees import Folder, Kept, Removed
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, listing
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation, Task, TaskState
from band_opencode.core.turn import admission, queue, worktrees

DEFAULT_PROJECT = "default"
_ANYWAY = re.compile(r"(?:--|[–—])anyway(?:\s+|$)", re.IGNORECASE)  # phones turn two hyphens into a dash


def task(room: Room, invocation: Invocation) -> str | None:
    if not invocation.argument:
        return "Say what the task is: `/task fix the login page`."
    if not room.policy.has_own_branches:
        return worktrees.why_there_is_none(room)
    request = replace(
        invocation.request, text=invocation.argument, fresh=True, project=room.state.open_task.project or "", ship=True
    )
    if admission.admit(room, request):
        queue.enqueue(room, request)
    return None


def ship(room: Room, invocation: Invocation) -> str | None:
    """It is a turn of its own, with no prompt."""
    state, shipped = room.state, room.state.open_task
    if state.turn and state.task is shipped and not (state.turn.outcome or state.turn.is_delivering):
        return BUSY
    worktree = shipped.worktree
    if worktree is None or worktree.folder in (Folder.NEW, Folder.MERGED) or not room.policy.has_own_branches:
        return worktrees.why_there_is_none(room)
    if state.tasks[0].state is TaskState.FAILED and (question := tasks.ask_which_is_meant(room, "ship")):
        return question
    anyway = _ANYWAY.match(invocation.argument)
    if anyway and not worktree.findings:
        return "This task has no findings to overrule, so I did nothing. `/ship` looks for them."
    if anyway:
        room.audit(
            invocation.sender, f"{len(worktree.findings)} findings on {worktree.branch}", "overruled", "approver"
        )
    title = invocation.argument[anyway.end() :] if anyway else invocation.argument
    shipping = Shipping(is_due=True, is_asked=True, title=title, overruled=worktree.findings if anyway else ())
    queue.enqueue(room, replace(invocation.request, task=shipped.number, ship=True, shipping=shipping, attachments=()))
    return None


def done(room: Room, invocation: Invocation) -> Steps:
    finished = room.state.open_task
    if invocation.argument.lower() not in ("", "discard"):
        return "Use `/done` to remove this room's worktree, or `/done discard` to drop its unshipped work too."
    if room.state.turn:
        return BUSY
    if invocation.request.task not in (None, finished.number):
        return "Another task has been opened since you sent that, so I did nothing."
    if invocation.argument and (question := tasks.ask_which_is_meant(room, "done")):
        return question
    if (worktree := finished.worktree) is None:
        return worktrees.why_there_is_none(room)
    if any(request.task == finished.number for request in room.state.queue):
        return "Work for this task is still waiting, so I did nothing. `/queue` shows it."
    discard = bool(invocation.argument) or worktree.folder is Folder.NEW
    result: Removed | Kept = yield jobs.RemoveWorktree(None, room.policy, worktree, "discard" if discard else "refuse")
    if isinstance(result, Kept):
        remedy = " `/ship` that first, or drop it with `/done discard`." if result.is_for_its_work else ""
        return f"I kept the worktree, because {result.reason}.{remedy}"
    worktrees.note_removal(room, result)
    finished.state = TaskState.DONE
    if finished is room.state.open_task:
        tasks.open_new(room, finished.project)
    return f"Removed the worktree of {code(worktree.branch)}. The next message starts a new one."


def project(room: Room, invocation: Invocation) -> str:
    state, names = room.state, [DEFAULT_PROJECT, *room.policy.projects]
    current, wanted = state.open_task.project or DEFAULT_PROJECT, invocation.argument.strip("`").lower()
    if not room.policy.projects:
        return "This room has only its one directory. The operator can add others with `projects`."
    if wanted not in names:
        unknown = f"There is no project {code(wanted)}. " if wanted else ""
        return f"{unknown}This room works on {code(current)}. Choices: {listing([code(name) for name in names])}."
    if wanted == current:
        return f"This room already works on {code(current)}."
    if state.turn:
        return BUSY
    if state.pending_commands:
        return f"I am {notices.commanding(room)}. Try again when that is done."
    chosen = None if wanted == DEFAULT_PROJECT else wanted
    if left := next((each for each in state.tasks if each.project == chosen and _is_left_unfinished(each)), None):
        tasks.go_back(room, left, None)
    else:
        tasks.open_new(room, chosen)
    return f"This room now works on {code(wanted)}. The next message starts a new session there."


def _is_left_unfinished(earlier: Task) -> bool:
    return earlier.is_a_persons and earlier.worktree is not None and earlier.state is not TaskState.DONE
