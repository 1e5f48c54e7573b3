"""Tells the commits that arrived in a checkout, by a pull, merge or switch, from those that were made in it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from band_opencode.core.jobs import Finished
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code, listing
from band_opencode.runtimes.http.wording import plain

GIT_TIMEOUT_S = 30
MAX_MOVES = 1000
MAX_FILES_NAMED = 5
_MOVE = re.compile(r"^(\w+) HEAD@\{(\d+)\} ([^:\n]*)", re.MULTILINE)
_MAKES_A_COMMIT = re.compile(r"^(commit|revert)|\((pick|reword|edit|squash|fixup|continue)\)$")

Run = Callable[[Sequence[str], float], Awaitable[Finished]]  # a program and its timeout, in the checkout


@dataclass(frozen=True, slots=True)
class _Move:
    """An entry in HEAD's reflog."""

    commit: str
    at: int
    action: str


async def refuse_undo_if_pulled(run: Run, touched: set[str], began_at: float) -> None:
    """OpenCode puts back every file that changed during a turn, whatever changed it."""
    if at_risk := sorted(touched & await files_brought_since(run, began_at)):
        named = listing([code(path) for path in at_risk[:MAX_FILES_NAMED]], total=len(at_risk))
        raise Problem(
            "I undid nothing: a pull, merge or checkout has brought in other commits since that turn began, "
            f"and undoing it would discard their changes to {named}. Ask me to revert the part that you do not want."
        )


async def files_brought_since(run: Run, since: float) -> set[str]:
    """The paths, from the repository's root, that are changed by commits which have arrived since then."""
    reflog = await _log(run, "-g", f"-{MAX_MOVES}", "--date=unix", "--format=%H %gd %gs", "HEAD")
    moves = [_Move(commit, int(at), action) for commit, at, action in _MOVE.findall(reflog)]
    recent = list(takewhile(lambda move: move.at >= int(since), moves))
    if recent and recent == moves and recent[-1].action != "initial pull":
        recent.pop()  # the checkout's own creation
    made_here = {move.commit for move in recent if _MAKES_A_COMMIT.search(move.action)}
    if not (visited := {move.commit for move in recent}):
        return set()
    start = [f"^{move.commit}" for move in moves[len(recent) :][:1]]
    file_names = ("-z", "--format=/%H", "--name-only", "--no-renames", "--no-relative")
    files, commit = set(), ""
    for field in (await _log(run, *file_names, *visited, *start)).split("\0"):
        if field.startswith("/"):  # as no path does
            commit = field[1:]
        elif field and commit not in made_here:
            files.add(field.removeprefix("\n"))
    return files


async def _log(run: Run, *arguments: str) -> str:
    argv = ("git", "log", "--no-show-signature", "--no-color", "--ignore-missing", *arguments, "--")
    git = await run(argv, GIT_TIMEOUT_S)
    if git.exit_code or git.is_cut:
        cause = "there is too much of it" if git.is_cut else plain(git.output)
        raise Problem(f"I could not read git's history: {cause}.")
    return git.output
