"""Turns OpenCode 1's patches into git's."""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any

CONTEXT_LINES = 3
_PATCH_LINE = re.compile(r"^[ +-].*\n(?:\\.*\n)?", re.MULTILINE)  # with its "\ No newline", if it has one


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
