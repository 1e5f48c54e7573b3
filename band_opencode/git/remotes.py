"""Finding a worktree's remote, fetching from it, and what its failures mean."""

import re

from band_opencode.core.jobs import Finished
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.git.running import SLOW_S, Git

_NO_ANSWER = re.compile(
    "Could not resolve host|Failed to connect|Couldn't connect|Connection (refused|reset|timed out|closed)"
    r"|Network is unreachable|No route to host|Empty reply from server|returned error: (429|5\d\d)"
)


async def remote_of(project: Git, base: str) -> str | None:
    """The remote that a name such as `origin/main` begins with."""
    remotes = (await project.read("remote")).split()
    return max((remote for remote in remotes if base.startswith(f"{remote}/")), key=len, default=None)


async def remote_to_push_to(repository: Git, base: str) -> str:
    remotes = (await repository.read("remote")).split()
    if not remotes:
        raise Problem("The repository has no remote to push to. The operator should add one with `git remote add`.")
    return await remote_of(repository, base) or ("origin" if "origin" in remotes else remotes[0])


async def address_of(repository: Git, remote: str) -> str:
    """Without the login that it may hold."""
    return re.sub(r"(?<=://)[^/]*@", "", await repository.read("remote", "get-url", "--push", "--", remote))


async def remote_that_has(repository: Git, worktree: Worktree) -> str | None:
    """The one to which its branch has been pushed. It may have deleted that since."""
    refs = await repository.read("for-each-ref", "--format=%(refname:lstrip=2)", f"refs/remotes/**/{worktree.branch}")
    if refs:
        return refs.splitlines()[0].removesuffix(f"/{worktree.branch}")
    was_pruned = worktree.pushed and await repository.read("remote")  # as by the operator's `git pull --prune`
    return await remote_to_push_to(repository, worktree.base) if was_pruned else None


async def upstream_of(project: Git, base: str) -> str:
    """Empty unless it is a local branch that tracks another."""
    return await project.read("for-each-ref", "--format=%(upstream:lstrip=2)", f"refs/heads/{base or '-'}")


async def fetch(project: Git, remote: str, branch: str, timeout_s: float = SLOW_S) -> Finished:
    refspec = () if branch == "HEAD" else (f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}",)
    command = ("git", "fetch", "--quiet", "--no-auto-gc", "--no-recurse-submodules", "--", remote, *refspec)
    fetched = await project.run(*command, timeout_s=timeout_s)
    if "cannot lock ref" in fetched.output:  # another room's fetch held the lock
        return await project.run(*command, timeout_s=timeout_s)
    return fetched


async def fetch_base(project: Git, base: str, timeout_s: float = SLOW_S) -> Finished | None:
    """None if it is no remote's branch."""
    remote = await remote_of(project, base)
    return await fetch(project, remote, base.removeprefix(f"{remote}/"), timeout_s) if remote else None


def did_not_answer(finished: Finished) -> bool:
    return bool(finished.exit_code and _NO_ANSWER.search(finished.output) and "rejected]" not in finished.output)


def has_no_such_branch(fetched: Finished) -> bool:
    return "couldn't find remote ref" in fetched.output
