"""Work on a session's past turns: their changes, undoing them, dropping refused files, and compacting."""

import asyncio
import math
import os
import time
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.usage import Usage
from band_opencode.git import undo
from band_opencode.opencode import writes
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v1 import activity, messages, prompts, transcript
from band_opencode.opencode.v1.api import Instance
from band_opencode.opencode.v1.patches import git_patch

COMPACT_TIMEOUT_S = 600
DIFF_WAIT_S = 4
UNDONE = "band_opencode_undone"


async def diff(instance: Instance, session_id: str, first_prompt_id: str) -> list[FileChange]:
    """A turn that was continued or compacted has several user messages, and OpenCode keeps a diff for each."""
    turn = await messages.since(instance, session_id, await prompts.message_id(instance, session_id, first_prompt_id))
    prompt_ids = [message["info"]["id"] for message in turn if message["info"]["role"] == "user"]
    finished = [message for message in turn if any(part["type"] == "step-finish" for part in message["parts"])]
    deadline = time.monotonic() + DIFF_WAIT_S
    while True:
        changes = [
            FileChange(change["file"], git_patch(change), change["additions"], change["deletions"])
            for prompt_id in prompt_ids
            for change in await instance.get(route("session", session_id, "diff"), messageID=prompt_id)
        ]
        known = {change.path for change in changes}
        # The diff is worked out in the background. A file that was changed and changed back never appears in it.
        if _touched(finished) <= known or time.monotonic() > deadline:
            break
        await asyncio.sleep(0.25)
    # A step that was stopped is in no diff, but it did change files.
    stopped = _touched([message for message in turn if message not in finished])
    return changes + [FileChange(path, "", 0, 0) for path in sorted(stopped - known)]


def _touched(steps: list[dict[str, Any]]) -> set[str]:
    return {
        os.path.relpath(file, step["info"]["path"]["root"])
        for step in steps
        for part in step["parts"]
        if part["type"] == "patch"
        for file in part["files"]
    }


async def steps_since(instance: Instance, session_id: str, prompt_id: str, tool_server: str) -> list[undo.Step]:
    message_id = await prompts.message_id(instance, session_id, prompt_id)
    turn = await messages.since(instance, session_id, message_id)
    of_subagents = await messages.of_subagents(instance, turn, message_id)
    steps = [message for message in turn if _snapshot(message, "step-start")]
    found = []
    for step, following in zip_longest(steps, steps[1:]):
        times, directory = step["info"]["time"], step["info"]["path"]["cwd"]
        ended_ms = times.get("completed", math.inf)
        meanwhile = [other for other in of_subagents if times["created"] <= other["info"]["time"]["created"] < ended_ms]
        # A `patch` part lists whatever changed, whoever changed it.
        calls = (part for message in (step, *meanwhile) for part in message["parts"] if part["type"] == "tool")
        done = (one for call in calls for one in activity.part_activities(call, tool_server, directory))
        after = _snapshot(step, "step-finish") or (_snapshot(following, "step-start") if following else "")
        changed = frozenset(file for part in step["parts"] if part["type"] == "patch" for file in part["files"])
        ended_at = times.get("completed", 0) / 1000
        found.append(undo.Step(_snapshot(step, "step-start"), after, ended_at, changed, *writes.of(done, directory)))
    return found


def _snapshot(message: Json, part_type: str) -> str:
    return next((part.get("snapshot", "") for part in message["parts"] if part["type"] == part_type), "")


# OpenCode's own revert always rewrites files, and its unrevert rewrites every file in the project. So an undone turn's
# messages are only noted in the session's metadata, and deleted before the next prompt.


async def take_out(instance: Instance, session: Json, prompt_id: str) -> None:
    turn = await messages.since(instance, session["id"], await prompts.message_id(instance, session["id"], prompt_id))
    await note_undone(instance, session, [message["info"]["id"] for message in turn])


async def note_undone(instance: Instance, session: Json, message_ids: list[str]) -> None:
    metadata = session.get("metadata", {}) | {UNDONE: message_ids}
    await instance.call("PATCH", route("session", session["id"]), {"metadata": metadata})


async def delete_undone(instance: Instance, session: Json) -> None:
    if message_ids := session.get("metadata", {}).get(UNDONE):
        for message_id in reversed(message_ids):
            with suppress(NotFound):
                await instance.call("DELETE", route("session", session["id"], "message", message_id))
        await note_undone(instance, session, [])


async def delete_unfinished_compactions(instance: Instance, session_id: str) -> None:
    """OpenCode would take one up at the next prompt, summarise that prompt with the rest, and never answer it."""
    for message in reversed(await messages.after_the_last_finished_step(instance, session_id)):
        if transcript.is_part_of_a_compaction(message):
            await instance.call("DELETE", route("session", session_id, "message", message["info"]["id"]))


async def drop_files(instance: Instance, session_id: str, message_id: str) -> None:
    """If a provider rejected a prompt's file, it would reject every later turn too."""
    path = route("session", session_id, "message", message_id)
    with suppress(NotFound):
        for part in (await messages.one(instance, session_id, message_id))["parts"]:
            if part["type"] == "file":
                await instance.call("DELETE", path + route("part", part["id"]))


async def compact(instance: Instance, session_id: str, model: str) -> Usage:
    await instance.post(route("session", session_id, "summarize"), prompts.model_reference(model), COMPACT_TIMEOUT_S)
    newest = await instance.get(route("session", session_id, "message"), limit="1")
    if error := transcript.conclude(newest).error:
        raise error
    step = activity.finished_step(newest[-1]["info"]) if newest else None
    return step.usage if step else Usage()
