"""Work on a session's past turns: their changes, undoing them, and compacting."""

from band_opencode.core.observations import FileChange
from band_opencode.core.usage import Usage
from band_opencode.runtimes.serve import messages, prompts, transcript
from band_opencode.runtimes.serve.api import Instance, route

COMPACT_TIMEOUT_S = 600


async def diff(instance: Instance, session_id: str, message_id: str) -> list[FileChange]:
    """A turn that was continued or compacted has several user messages, and OpenCode keeps a diff for each."""
    turn = await messages.since(instance, session_id, message_id)
    return [
        FileChange(change["file"], bare_patch(change.get("patch", "")), change["additions"], change["deletions"])
        for message in turn
        if message["info"]["role"] == "user"
        for change in await instance.get(route("session", session_id, "diff"), messageID=message["info"]["id"])
    ]


def bare_patch(patch: str) -> str:
    return patch[max(patch.find("--- "), 0) :]  # the lines before only repeat the path


async def undo(instance: Instance, session_id: str, message_id: str) -> None:
    await instance.post(route("session", session_id, "revert"), {"messageID": message_id})


async def redo(instance: Instance, session_id: str) -> None:
    await instance.post(route("session", session_id, "unrevert"))


async def compact(instance: Instance, session_id: str, model: str) -> Usage:
    await instance.post(route("session", session_id, "summarize"), prompts.model_reference(model), COMPACT_TIMEOUT_S)
    newest = await instance.get(route("session", session_id, "message"), limit="1")
    if error := transcript.conclude(newest).error:
        raise error
    step = transcript.step(newest[-1]["info"]) if newest else None
    return step.usage if step else Usage()
