"""Commands that work on the session's files and history."""

from collections.abc import Sequence
from typing import Literal

from band_opencode.core import secret_files, tasks
from band_opencode.core.jobs import CheckRepository, Compact, ReadBranchChanges, ReadDiff, Redo, Steps, Undo, Undone
from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import BranchChanges
from band_opencode.core.output.posts import TextFile
from band_opencode.core.output.text import code, code_block, listing
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation

MAX_INLINE_PATCH_CHARS = 6_000
MAX_PATCH_FILE_BYTES = 1_000_000
MAX_FILES_LISTED = 30
BUSY = "A turn is running. Wait for it, or `/stop` it first."
IGNORED_FILES = "Files that git ignores are not counted."
_UNDO_SCOPES: dict[str, Literal["safe", "all"] | None] = {"": None, "safe": "safe", "all": "all"}


def diff(room: Room, invocation: Invocation) -> Steps:
    if invocation.argument.lower() == "branch":
        return (yield from _diff_of_branch(room, invocation))
    text = yield from _diff_of_last_turn(room, invocation)
    if invocation.argument:
        text += f"\n\nI did not use {code(invocation.argument)}. `/diff branch` shows all changes on the branch."
    return text


def _diff_of_last_turn(room: Room, invocation: Invocation) -> Steps:
    state, task = room.state, room.state.task
    if not task.session or not task.last_prompt_id:
        return "There is no last turn to show."
    changes: list[FileChange] = yield ReadDiff(task.session, task.last_prompt_id)
    is_running = state.turn is not None and task.last_prompt_id in state.turn.prompt_ids
    if not changes:
        if reason := (yield from _why_changes_are_unseen(room)):
            return f"I cannot tell which files changed. {reason}"
        nothing = "This turn has changed no files so far." if is_running else "The last turn changed no files."
        return f"{nothing} {IGNORED_FILES} `/diff branch` shows earlier changes too."
    heading = (
        "So far, this turn has" if is_running else "The last turn, now undone," if task.is_undone else "The last turn"
    )
    patch = "".join(change.patch.removesuffix("\n") + "\n" for change in changes if change.patch)
    return _with_patch(room, invocation, f"{heading} changed:\n{_summary(changes)}", patch)


def _why_changes_are_unseen(room: Room) -> Steps:
    """OpenCode finds changes with git, and says nothing when it cannot. Empty if git works here."""
    try:
        if not room.worktree:
            yield CheckRepository(None, room.policy)
    except Problem as problem:
        return str(problem)
    return ""


def _diff_of_branch(room: Room, invocation: Invocation) -> Steps:
    policy, worktree = room.policy, room.worktree
    if worktree is None and (policy.worktree_of or policy.isolation == "worktree"):
        return "This room has no worktree now. The next message makes one, with any work that its task has."
    changes: BranchChanges = yield ReadBranchChanges(None, policy, worktree)
    if not changes.files:
        return f"Nothing has changed since {code(changes.base)}."
    summary = f"Since {code(changes.base)}, committed or not:\n{_summary(changes.files)}"
    return _with_patch(room, invocation, summary, changes.patch)


def _with_patch(room: Room, invocation: Invocation, summary: str, patch: str) -> str:
    patch, secret_text = secret_files.screened_patch(patch)
    room.agent.secrets.add_found(secret_files.values_in(secret_text))
    if not (patch := room.agent.secrets.mask(patch)):
        return summary
    fits_a_file = room.agent.identity.has_files and len(patch.encode()) <= MAX_PATCH_FILE_BYTES
    if len(patch) > MAX_INLINE_PATCH_CHARS and fits_a_file and not invocation.sender.is_agent:
        caption = "The patch is long, so here it is as a file."
        room.send_file(caption, TextFile("changes.patch", patch), invocation.sender)
        return summary
    return f"{summary}\n{code_block(patch, 'diff', MAX_INLINE_PATCH_CHARS)}"


def undo(room: Room, invocation: Invocation) -> Steps:
    state, task, scope = room.state, room.state.task, invocation.argument.lower()
    if scope not in _UNDO_SCOPES:
        return "`/undo` takes only `safe` or `all` after it, so I did nothing."
    if state.turn:
        return BUSY
    if any(request.id == task.held_request_id for request in state.queue):
        return "A request is waiting to carry on from that turn. `/stop` it first."
    if question := tasks.ask_which_is_meant(room, "undo"):
        return question
    if not task.session or not task.last_prompt_id:
        return "There is no turn to undo."
    if task.is_undone:
        return "I can undo only the last turn, and that is undone. `/redo` restores it."
    if state.last_turn and room.time_of(invocation.request) < state.last_turn.started_at:
        return "Another turn has run since you sent that, so I undid nothing. Send `/undo` again to undo that one."
    prompt_id = task.last_prompt_id
    undone: Undone = yield Undo(task.session, prompt_id, _UNDO_SCOPES[scope])
    task.is_undone = task.last_prompt_id == prompt_id  # `/new` or `/resume` may have come meanwhile
    task.first_refused_prompt_id = None
    if undone.reverted:
        text = (
            f"Undid the last turn, and reverted:\n{_summary(undone.reverted)}\n\nGit keeps what I removed: "
            f"`git show {undone.commit}` shows it, and `git checkout {undone.commit} -- FILE` brings a file back."
        )
    elif undone.left:
        text = "Undid the last turn, and reverted no files."
    elif reason := (yield from _why_changes_are_unseen(room)):
        text = f"Undid the last turn, but could not revert any files. {reason}"
    else:
        text = f"Undid the last turn. It had changed no files. {IGNORED_FILES}"
    if left := [code(path) for path in undone.left[:MAX_FILES_LISTED]]:
        text += f"\n\nI left {listing(left, total=len(undone.left))}, which someone else may have changed."
    return f"{text}\n\n`/redo` restores the turn, until the next message to the model."


def redo(room: Room, invocation: Invocation) -> Steps:
    state, task = room.state, room.state.task
    if not task.session or not task.last_prompt_id or not task.is_undone:
        return "There is nothing to redo."
    if state.turn:
        return BUSY
    yield Redo(task.session, task.last_prompt_id)
    task.is_undone = False
    return "Restored the last turn."


def compact(room: Room, invocation: Invocation) -> Steps:
    state, task = room.state, room.state.task
    model = room.choices.model or task.effective.model
    if state.turn:
        return BUSY
    if not task.session or not model or not task.has_its_folder:
        return "There is nothing to compact yet."
    if room.is_over_budget:
        return "Today's budget is spent, and compacting calls the model."
    room.spend((yield Compact(task.session, model)))
    task.context_tokens, task.first_refused_prompt_id = 0, None
    if task.is_undone:  # like any prompt, it makes the undo final
        task.last_prompt_id, task.is_undone = None, False
    return "Compacted: the model now works from a summary of this session."


def _summary(changes: Sequence[FileChange]) -> str:
    lines = [
        f"- {code(change.path)} "
        + (f"+{change.additions} -{change.deletions}" if change.additions or change.deletions else "(no patch)")
        for change in changes[:MAX_FILES_LISTED]
    ]
    more = len(changes) - MAX_FILES_LISTED
    return "\n".join([*lines, f"- and {more} more files"] if more > 0 else lines)
