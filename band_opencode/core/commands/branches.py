"""Commands that land a room's work: ship its branch, clear its worktree, or move to another project."""

from dataclasses import replace

from band_opencode.core import jobs
from band_opencode.core.commands.workspace import BUSY
from band_opencode.core.jobs import Steps
from band_opencode.core.model.chat import with_handles
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Pushed
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, code_block, counted, listing, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation
from band_opencode.core.turn import worktrees

MAX_TITLE_CHARS = 200
MAX_SHIP_OUTPUT_CHARS = 2_000
DEFAULT_PROJECT = "default"


def ship(room: Room, invocation: Invocation) -> Steps:
    state, policy, request = room.state, room.policy, invocation.request
    if (worktree := state.worktree) is None or room.worktree != worktree:
        return _why_no_worktree(room)
    if state.turn:
        return BUSY
    default_title = worktree.title or (state.session and state.session.topic) or worktree.branch
    typed = with_handles(invocation.argument, room.roster) or default_title
    title = one_line(room.agent.secrets.mask(typed).replace("\0", ""), MAX_TITLE_CHARS)
    asker = request.source if request.origin.is_message else f"@{request.requester.label} ({request.source})"
    message = f"{title}\n\nRequested-by: {one_line(asker, MAX_TITLE_CHARS)}"
    pushed: Pushed | None = yield jobs.CommitAndPush(None, policy, worktree, request.id, message, room.agent.name)
    if pushed is None:
        return "There is nothing to ship: the branch has no changes." if request.origin.is_message else ""

    branch, remote = code(worktree.branch), code(pushed.remote)
    result = f"{branch} is up to date on {remote}" if pushed.was_up_to_date else f"Pushed {branch} to {remote}"
    result += f", with {counted(pushed.commits, 'commit')} since {code(pushed.base)}."
    output = worktree.ship_output
    if output:
        result += " `ship_command` runs once for a branch, and said earlier:"
    if policy.ship_command and output is None:
        try:
            whole: str = yield jobs.RunShipCommand(None, policy, worktree, request.id, title)
        except Problem as problem:
            return f"{result} {problem}"
        output = room.agent.secrets.mask(whole).strip()[-MAX_SHIP_OUTPUT_CHARS:]
    if state.worktree == worktree:
        state.worktree = replace(worktree, title="", ship_output=output)
    if not output:
        return result
    return f"{result}\n{code_block(output) if len(output.splitlines()) > 1 else output}"  # an address stays a link


def done(room: Room, invocation: Invocation) -> Steps:
    if invocation.argument.lower() not in ("", "discard"):
        return "Use `/done` to remove this room's worktree, or `/done discard` to drop its unshipped work too."
    if (worktree := room.state.worktree) is None:
        return _why_no_worktree(room)
    if room.state.turn:
        return BUSY
    discard = bool(invocation.argument) or not worktree.is_ready
    if unsaved := (yield jobs.RemoveWorktree(None, room.policy, worktree, discard)):
        return f"I kept the worktree, because it has {unsaved}. `/ship` that first, or drop it with `/done discard`."
    worktrees.forget(room, worktree.path)
    return f"Removed the worktree of {code(worktree.branch)}. The next message starts a new one."


def project(room: Room, invocation: Invocation) -> str:
    state, names = room.state, [DEFAULT_PROJECT, *room.policy.projects]
    current, wanted = state.project or DEFAULT_PROJECT, invocation.argument.strip("`").lower()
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
    room.archive_session()
    worktrees.leave(room)
    state.project = None if wanted == DEFAULT_PROJECT else wanted
    left = next((each for each in state.earlier_worktrees if each.project == room.policy.directory), None)
    if left:
        state.earlier_worktrees.remove(left)
        state.worktree = left
    return f"This room now works on {code(wanted)}. The next message starts a new session there."


def _why_no_worktree(room: Room) -> str:
    if other := room.policy.worktree_of:
        return f"The worktree here is {other}'s, so ask {other} for that."
    if room.policy.isolation != "worktree":
        return 'This room has no branch of its own. The operator can give it one with `isolation = "worktree"`.'
    return "This room has no worktree now. The next message makes one."
