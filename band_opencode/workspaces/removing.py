"""Removes a worktree that we recorded, unless it holds work that is nowhere else."""

import re

from band_opencode.core.jobs import RemoveWorktree
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output.text import code, counted
from band_opencode.workspaces import once
from band_opencode.workspaces.git import SLOW_S, Git, succeeded

_CANNOT_TELL = "Git could not tell whether the worktree holds unshipped work, so I kept it."
_UNPUSHED_IN_SUBMODULE = "git rev-list HEAD --branches --not --remotes --tags"
# It is moved aside in one step, so that a kill leaves no half of a worktree that looks like unsaved work.
# Git then forgets it: forcing twice covers the lock of an unfinished checkout.
_DELETE = """
aside="$1.removed"
discard() { rm -rf "$1" 2>/dev/null || { chmod -R u+w "$1"; rm -rf "$1"; }; }
discard "$aside" || exit
[ ! -e "$1" ] || mv "$1" "$aside" || exit
git worktree remove --force --force "$1" > /dev/null 2>&1
discard "$aside" && discard "$2"
"""


async def remove(project: Git, job: RemoveWorktree) -> str | None:
    worktree, repository = job.worktree, project.repository_of(job.worktree)
    exists = await project.exists(worktree.path)
    if not job.discard and (unsaved := await _unsaved_work(repository, worktree, exists)):
        return unsaved
    if exists and worktree.is_ready and worktree.path not in await repository.worktree_paths():
        raise Problem(f"Git no longer knows {code(worktree.path, 300)} as a worktree of the project, so I left it.")
    await delete(repository, worktree)
    if not job.keep_branch or await repository.ask("rev-parse", f"refs/heads/{worktree.branch}") == worktree.start:
        await repository.ask("branch", "--delete", "--force", "--", worktree.branch)
    return None


async def delete(repository: Git, worktree: Worktree) -> None:
    deleted = await repository.script(_DELETE, worktree.path, once.ship_records(worktree), timeout_s=SLOW_S)
    succeeded(deleted, "I could not remove the worktree.")


async def _unsaved_work(repository: Git, worktree: Worktree, exists: bool) -> str | None:
    tips, found = [f"refs/heads/{worktree.branch}"], []
    if exists:
        files = repository.among_the_models_files(worktree.path)
        status = await files.run("git", "status", "--porcelain", "--untracked-files=all", "--ignore-submodules=none")
        if changed := succeeded(status, _CANNOT_TELL).splitlines():
            found.append(counted(len(changed), "uncommitted file"))
        submodules = await files.run("git", "submodule", "--quiet", "foreach", "--recursive", _UNPUSHED_IN_SUBMODULE)
        if succeeded(submodules, _CANNOT_TELL).strip():
            found.append("unpushed commits in a submodule")
        head = succeeded(await files.run("git", "rev-parse", "--verify", "HEAD"), _CANNOT_TELL).strip()
        if not re.fullmatch("[0-9a-f]+", head):  # it goes on to a trusted program
            raise Problem(_CANNOT_TELL)
        tips.append(head)
    elsewhere = (f"--exclude={worktree.branch}", "--branches", "--remotes", "--tags", *filter(None, [worktree.start]))
    if (
        only_here := await repository.ask("rev-list", "--count", "--ignore-missing", *tips, "--not", *elsewhere)
    ) is None:
        raise Problem(_CANNOT_TELL)
    if commits := int(only_here):
        found.append(counted(commits, "unpushed commit"))
    return " and ".join(found) or None
