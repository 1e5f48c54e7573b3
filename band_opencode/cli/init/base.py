"""The branch that a nightly job starts from. Left unsaid, it would be whichever the operator had checked out."""

import re
from collections.abc import Mapping
from functools import partial

from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.git.remotes import remote_to_push_to
from band_opencode.git.running import Git
from band_opencode.opencode.process import programs


async def default_branch(directory: str, environment: Mapping[str, str]) -> str:
    """Such as `origin/main`."""
    git = Git(partial(programs.run, environment=environment), directory, is_trusted=True)
    try:
        remote = await remote_to_push_to(git, "")
        if noted_by_the_clone := await git.ask("symbolic-ref", f"refs/remotes/{remote}/HEAD"):
            return noted_by_the_clone.removeprefix("refs/remotes/")
        listed = await git.read("ls-remote", "--symref", "--", remote, "HEAD")
    except Problem:
        listed = ""
    if head := re.match(r"ref: refs/heads/(\S+)", listed):
        return f"{remote}/{head[1]}"
    raise SetupError(
        f"I cannot tell the default branch of the remote of {directory}. Check `git remote -v` there, "
        'or name it in the agent\'s table, as in worktree_base = "origin/main".'
    )
