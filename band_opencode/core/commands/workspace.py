"""Commands that work on the session's files and history."""

from band_opencode.core.commands.request import Errand, Request
from band_opencode.core.effects import Compact, ReadDiff, Redo, Undo
from band_opencode.core.observations import FileChange
from band_opencode.core.posts import TextFile
from band_opencode.core.room import Room
from band_opencode.core.text import code, code_block

MAX_INLINE_PATCH_CHARS = 6_000
MAX_PATCH_FILE_BYTES = 1_000_000
MAX_FILES_LISTED = 30
BUSY = "A turn is running. Wait for it, or `/stop` it first."


def diff(room: Room, request: Request) -> Errand:
    state = room.state
    if not state.session or not state.last_prompt_id:
        return "No turn has run in this session yet."
    changes: list[FileChange] = yield ReadDiff(state.session, state.last_prompt_id)
    if not changes:
        return "The last turn changed no files. (OpenCode tracks changes only in a git repository.)"
    summary = _summary(changes) + ("\n\nThese changes are undone at the moment." if state.is_undone else "")
    patch = room.agent.secrets.mask("\n".join(change.patch for change in changes))
    fits_a_file = room.agent.identity.has_files and len(patch.encode()) <= MAX_PATCH_FILE_BYTES
    if len(patch) > MAX_INLINE_PATCH_CHARS and fits_a_file and not request.sender.is_agent:
        room.send_file("The last turn's patch.", TextFile("changes.patch", patch), request.sender)
        return summary
    return f"{summary}\n{code_block(patch, 'diff', MAX_INLINE_PATCH_CHARS)}"


def undo(room: Room, request: Request) -> Errand:
    state = room.state
    if state.turn:
        return BUSY
    if not state.session or not state.last_prompt_id or state.is_undone:
        return "There is no turn to undo."
    session, prompt_id = state.session, state.last_prompt_id
    changes: list[FileChange] = yield ReadDiff(session, prompt_id)
    yield Undo(session, prompt_id)
    state.is_undone = True
    files = f"Reverted:\n{_summary(changes)}" if changes else "It had changed no files that OpenCode tracks."
    return f"Undid the last turn; `/redo` restores it until the next message. {files}"


def redo(room: Room, request: Request) -> Errand:
    state = room.state
    if not state.session or not state.is_undone:
        return "There is nothing to redo."
    if state.turn:
        return BUSY
    yield Redo(state.session)
    state.is_undone = False
    return "Restored the last turn."


def compact(room: Room, request: Request) -> Errand:
    state = room.state
    model = room.choices.model or state.effective.model
    if state.turn:
        return BUSY
    if not state.session or not model:
        return "There is nothing to compact yet."
    if room.is_over_budget:
        return "Today's budget is spent, and compacting calls the model."
    room.spend((yield Compact(state.session, model)))
    state.context_tokens = 0
    if state.is_undone:  # like any prompt, it makes the undo final
        state.last_prompt_id, state.is_undone = None, False
    return "Compacted: the model now works from a summary of this session."


def _summary(changes: list[FileChange]) -> str:
    lines = [f"- {code(change.path)} +{change.additions} -{change.deletions}" for change in changes[:MAX_FILES_LISTED]]
    more = len(changes) - MAX_FILES_LISTED
    return "\n".join([*lines, f"- and {more} more files"] if more > 0 else lines)
