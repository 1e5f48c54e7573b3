"""Work on a session's past turns: their changes, undoing them, and compacting."""

import math
import posixpath
import re

from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.usage import Usage
from band_opencode.git import undo
from band_opencode.opencode import writes
from band_opencode.opencode.client import route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.usage import usage
from band_opencode.opencode.v2 import activity, failures, messages, transcript
from band_opencode.opencode.v2.api import Api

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


async def steps_since(api: Api, session_id: str, prompt_id: str, reader: activity.ActivityReader) -> list[undo.Step]:
    turn = await messages.since(api, session_id, prompt_id)
    of_subagents = await messages.of_subagents(api, turn, prompt_id)
    found = []
    for step in transcript.steps(turn):
        if "start" not in (snapshot := step.get("snapshot", {})):
            continue
        times = step["time"]
        ended_ms = times.get("completed", math.inf)
        meanwhile = [other for other in of_subagents if times["created"] <= other["time"]["created"] < ended_ms]
        # A snapshot lists whatever changed, whoever changed it.
        done = (one for message in (step, *meanwhile) for one in reader.stored(message | {"snapshot": {}}, False))
        changed = frozenset(posixpath.join(reader.root, file) for file in snapshot.get("files", ()))
        ended_at = times.get("completed", 0) / 1000
        written = writes.of(done, reader.directory)
        found.append(undo.Step(snapshot["start"], snapshot.get("end", ""), ended_at, changed, *written))
    return found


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
        raise failures.describe(error)
    return usage(newest[0])
