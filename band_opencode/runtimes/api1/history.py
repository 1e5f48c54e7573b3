"""Work on a session's past turns: their changes, undoing them, and compacting."""

import asyncio
import os
import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, groupby
from typing import Any

from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.usage import Usage
from band_opencode.runtimes.api1 import messages, programs, prompts, transcript
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.project import require
from band_opencode.runtimes.http import commits
from band_opencode.runtimes.http.client import route

COMPACT_TIMEOUT_S = 600
DIFF_WAIT_S = 4
CONTEXT_LINES = 3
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
    # A step that was stopped is in no diff, but an undo does revert its files.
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


async def undo(instance: Instance, session_id: str, prompt_id: str) -> None:
    await require(instance)
    message_id = await _message_id(instance, session_id, prompt_id)
    await _refuse_if_pulled(instance, await messages.since(instance, session_id, message_id))
    await instance.post(route("session", session_id, "revert"), {"messageID": message_id})


async def _refuse_if_pulled(instance: Instance, turn: list[dict[str, Any]]) -> None:
    if not (touched := _touched(turn)):
        return
    began_at = turn[0]["info"]["time"]["created"] / 1000
    await commits.refuse_undo_if_pulled(partial(programs.run, instance), touched, began_at)


async def redo(instance: Instance, session_id: str) -> None:
    await require(instance)
    await instance.post(route("session", session_id, "unrevert"))


async def compact(instance: Instance, session_id: str, model: str) -> Usage:
    await instance.post(route("session", session_id, "summarize"), prompts.model_reference(model), COMPACT_TIMEOUT_S)
    newest = await instance.get(route("session", session_id, "message"), limit="1")
    if error := transcript.conclude(newest).error:
        raise error
    step = transcript.step(newest[-1]["info"]) if newest else None
    return step.usage if step else Usage()
