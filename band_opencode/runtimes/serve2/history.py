"""Work on a session's past turns: their changes, undoing them, and compacting."""

import re
from functools import partial

from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.usage import Usage
from band_opencode.runtimes.http import commits
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.protocol import Json
from band_opencode.runtimes.serve2 import activity, messages, programs, transcript
from band_opencode.runtimes.serve2.api import Api, Location
from band_opencode.runtimes.serve2.project import require

COMPACT_TIMEOUT_S = 600
CONTEXT_LINES = 3
_HUNK_TITLE = re.compile(r"^(@@ .*? @@).*", re.MULTILINE)


async def diff(api: Api, session_id: str, first_prompt_id: str) -> list[FileChange]:
    """A turn that was followed up has several prompts."""
    turn = await messages.since(api, session_id, first_prompt_id)
    if not (prompt_ids := [message["id"] for message in turn if message["type"] == "user"]):
        return [FileChange(path, "", 0, 0) for path in sorted(_touched(turn))]  # OpenCode began it, and keeps no diff
    span = {"from": prompt_ids[0], "to": prompt_ids[-1], "context": str(CONTEXT_LINES)}
    return [
        FileChange(change["file"], _without_git_header(change["patch"]), change["additions"], change["deletions"])
        for change in await api.get(route("session", session_id, "diff"), **span)
    ]


def _without_git_header(patch: str) -> str:
    _, found, rest = patch.partition("\n--- ")
    rest = _HUNK_TITLE.sub(r"\1", rest)
    return f"--- {rest}" if found else ""  # a binary file has no lines


def _touched(turn: list[Json]) -> set[str]:
    return {file for step in transcript.steps(turn) for file in step.get("snapshot", {}).get("files", ())}


async def undo(location: Location, session_id: str, prompt_id: str) -> None:
    await require(location)
    if not (turn := await messages.since(location.api, session_id, prompt_id)):
        return
    if touched := _touched(turn):
        await commits.refuse_undo_if_pulled(partial(programs.run, location), touched, turn[0]["time"]["created"] / 1000)
    await location.api.post(route("session", session_id, "revert", "stage"), {"messageID": prompt_id, "files": True})


async def redo(location: Location, session_id: str) -> None:
    await require(location)
    await location.api.send("DELETE", route("session", session_id, "revert"))


async def forget_refused_files(api: Api, session_id: str) -> None:
    """If a provider rejected a prompt's file, it would reject every later turn too. Only a whole prompt can go."""
    last_run = await messages.back_to(api, session_id, lambda message: message["type"] == "user")
    if last_run and last_run[0].get("files") and not any(step["content"] for step in transcript.steps(last_run)):
        path = route("session", session_id, "revert")
        await api.post(f"{path}/stage", {"messageID": last_run[0]["id"], "files": False})
        await api.post(f"{path}/commit")


async def compact(api: Api, session_id: str) -> Usage:
    await api.post(route("session", session_id, "compact"), {})
    await api.wait_until_idle(session_id, COMPACT_TIMEOUT_S)
    newest = await api.get(route("session", session_id, "message"), type="compaction", limit="1")
    if not newest or newest[0]["status"] == "running":
        raise Problem("OpenCode did not finish compacting. Try again.")
    if error := newest[0].get("error"):
        raise transcript.describe(error)
    return activity.usage(newest[0])
