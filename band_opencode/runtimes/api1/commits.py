"""Tells the commits that arrived in a checkout, by a pull, merge or switch, from those that were made in it."""

import re
from dataclasses import dataclass
from itertools import takewhile

from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.api1 import programs
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.http.wording import plain

GIT_TIMEOUT_S = 30
MAX_MOVES = 1000
_MOVE = re.compile(r"^(\w+) HEAD@\{(\d+)\} ([^:\n]*)", re.MULTILINE)
_MAKES_A_COMMIT = re.compile(r"^(commit|revert)|\((pick|reword|edit|squash|fixup|continue)\)$")


@dataclass(frozen=True, slots=True)
class _Move:
    """An entry in HEAD's reflog."""

    commit: str
    at: int
    action: str


async def files_brought_since(instance: Instance, since: float) -> set[str]:
    """The paths, from the repository's root, that are changed by commits which have arrived since then."""
    reflog = await _log(instance, "-g", f"-{MAX_MOVES}", "--date=unix", "--format=%H %gd %gs", "HEAD")
    moves = [_Move(commit, int(at), action) for commit, at, action in _MOVE.findall(reflog)]
    recent = list(takewhile(lambda move: move.at >= int(since), moves))
    if recent and recent == moves and recent[-1].action != "initial pull":
        recent.pop()  # the checkout's own creation
    made_here = {move.commit for move in recent if _MAKES_A_COMMIT.search(move.action)}
    if not (visited := {move.commit for move in recent}):
        return set()
    start = [f"^{move.commit}" for move in moves[len(recent) :][:1]]
    listing = ("-z", "--format=/%H", "--name-only", "--no-renames", "--no-relative")
    files, commit = set(), ""
    for field in (await _log(instance, *listing, *visited, *start)).split("\0"):
        if field.startswith("/"):  # as no path does
            commit = field[1:]
        elif field and commit not in made_here:
            files.add(field.removeprefix("\n"))
    return files


async def _log(instance: Instance, *arguments: str) -> str:
    argv = ("git", "log", "--no-show-signature", "--no-color", "--ignore-missing", *arguments, "--")
    git = await programs.run(instance, argv, GIT_TIMEOUT_S)
    if git.exit_code or git.is_cut:
        cause = "there is too much of it" if git.is_cut else plain(git.output)
        raise Problem(f"I could not read git's history: {cause}.")
    return git.output
