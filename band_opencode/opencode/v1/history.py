"""Work on a session's past turns: their changes, undoing them, and compacting."""

import asyncio
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, groupby, zip_longest
from typing import Any

from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.usage import Usage
from band_opencode.git.undo import Step
from band_opencode.opencode import writes
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v1 import messages, prompts, transcript
from band_opencode.opencode.v1.api import Instance

COMPACT_TIMEOUT_S = 600
DIFF_WAIT_S = 4
CONTEXT_LINES = 3
UNDONE = "band_opencode_undone"
_PATCH_LINE = re.compile(r"^[ +-].*\n(?:\\.*\n)?", re.MULTILINE)  # with its "\ No newline", if it has one


async def diff(instance: Instance, session_id: str, first_prompt_id: str) -> list[FileChange]:
    """A turn that was continued or compacted has several user messages, and OpenCode keeps a diff for each."""
    turn = await messages.since(instance, session_id, await _message_id(instance, session_id, first_prompt_id))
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


async def _message_id(instance: Instance, session_id: str, prompt_id: str) -> str:
    return await prompts.find(instance, session_id, prompt_id) or prompt_id


def _touched(steps: list[dict[str, Any]]) -> set[str]:
    return {
        os.path.relpath(file, step["info"]["path"]["root"])
        for step in steps
        for part in step["parts"]
        if part["type"] == "patch"
        for file in part["files"]
    }


def git_patch(change: dict[str, Any]) -> str:
    """OpenCode's patch is one hunk that holds the whole file. This has only the changes, as `git apply` takes them."""
    lines = _PATCH_LINE.findall(change.get("patch", "").partition(" @@\n")[2])
    if not (hunks := "".join(_hunks(lines))):
        return ""
    before = "/dev/null" if change.get("status") == "added" else f"a/{change['file']}"
    after = "/dev/null" if change.get("status") == "deleted" else f"b/{change['file']}"
    return f"--- {before}\n+++ {after}\n{hunks}"


def _hunks(lines: list[str]) -> Iterator[str]:
    def is_near_a_change(index: int) -> bool:
        return any(line[0] != " " for line in lines[max(index - CONTEXT_LINES, 0) : index + CONTEXT_LINES + 1])

    def span(passed: list[int], start: int, end: int) -> str:
        count = passed[end] - passed[start]
        return f"{passed[start] + bool(count)},{count}"

    # How many lines of the old file, and of the new one, come before each line of the patch.
    old, new = (list(accumulate((line[0] != sign for line in lines), initial=0)) for sign in "+-")
    for is_shown, run in groupby(range(len(lines)), is_near_a_change):
        if is_shown:
            indexes = list(run)
            start, end = indexes[0], indexes[-1] + 1
            yield f"@@ -{span(old, start, end)} +{span(new, start, end)} @@\n{''.join(lines[start:end])}"


async def steps_since(instance: Instance, session_id: str, prompt_id: str, tool_server: str) -> list[Step]:
    message_id = await _message_id(instance, session_id, prompt_id)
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
        done = (activity for call in calls for activity in transcript.part_activities(call, tool_server, directory))
        after = _snapshot(step, "step-finish") or (_snapshot(following, "step-start") if following else "")
        changed = frozenset(file for part in step["parts"] if part["type"] == "patch" for file in part["files"])
        ended_at = times.get("completed", 0) / 1000
        found.append(Step(_snapshot(step, "step-start"), after, ended_at, changed, *writes.of(done, directory)))
    return found


def _snapshot(message: Json, part_type: str) -> str:
    return next((part.get("snapshot", "") for part in message["parts"] if part["type"] == part_type), "")


# OpenCode's own revert always rewrites files, and its unrevert rewrites every file in the project. So an undone turn's
# messages are only noted in the session's metadata, and deleted before the next prompt.


async def take_out(instance: Instance, session: Json, prompt_id: str) -> None:
    turn = await messages.since(instance, session["id"], await _message_id(instance, session["id"], prompt_id))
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


async def compact(instance: Instance, session_id: str, model: str) -> Usage:
    await instance.post(route("session", session_id, "summarize"), prompts.model_reference(model), COMPACT_TIMEOUT_S)
    newest = await instance.get(route("session", session_id, "message"), limit="1")
    if error := transcript.conclude(newest).error:
        raise error
    step = transcript.step(newest[-1]["info"]) if newest else None
    return step.usage if step else Usage()
