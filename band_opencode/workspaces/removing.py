"""Removes a worktree that we recorded, unless it holds work that is nowhere else."""

from band_opencode.core.jobs import RemoveWorktree
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output.text import counted
from band_opencode.workspaces.git import SLOW_S, Git, succeeded

_CANNOT_TELL = "Git could not tell whether the worktree holds unshipped work, so I kept it."
_UNPUSHED_IN_SUBMODULE = "git rev-list HEAD --branches --not --remotes --tags"


async def remove(project: Git, job: RemoveWorktree) -> str | None:
    worktree, repository = job.worktree, project.repository_of(job.worktree)
    exists = await project.exists(worktree.path)
    if not job.discard and (unsaved := await _unsaved_work(repository, worktree, exists)):
        return unsaved
    # Git removes only a worktree of this repository. Forcing twice covers submodules, and an unfinished checkout.
    removed = await repository.run("git", "worktree", "remove", "--force", "--force", worktree.path, timeout_s=SLOW_S)
    if exists:
        succeeded(removed, "Git could not remove the worktree.")
    if not job.keep_branch or await repository.ask("rev-parse", f"refs/heads/{worktree.branch}") == worktree.start:
        await repository.ask("branch", "--delete", "--force", "--", worktree.branch)
    return None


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
        tips.append(succeeded(await files.run("git", "rev-parse", "--verify", "HEAD"), _CANNOT_TELL).strip())
    elsewhere = ("--not", f"--exclude={worktree.branch}", "--branches", "--remotes", "--tags")
    only_here = await repository.run("git", "rev-list", "--count", "--ignore-missing", *tips, *elsewhere)
    if commits := int(succeeded(only_here, _CANNOT_TELL)):
        found.append(counted(commits, "unpushed commit"))
    return " and ".join(found) or None
