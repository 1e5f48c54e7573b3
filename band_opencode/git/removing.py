"""Removes a worktree that we recorded, with no loss of work unless that was asked for."""

from dataclasses import replace

from band_opencode.core import findings
from band_opencode.core.jobs import RemoveWorktree
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Folder, Kept, Removed, Worktree
from band_opencode.core.output.text import code, counted
from band_opencode.git import left_out, once
from band_opencode.git.protected import ADD_ALL
from band_opencode.git.remotes import remote_that_has
from band_opencode.git.running import SLOW_S, WITH_AN_AUTHOR, Git, commit_id, succeeded

OPEN_WORK_SUBJECT = "Open work, kept when its folder was removed"

_CANNOT_TELL = "Git could not tell whether the worktree holds unshipped work, so I kept it."
_IN_EACH_SUBMODULE = ("git", "submodule", "--quiet", "foreach", "--recursive")
_UNPUSHED_IN_SUBMODULE = "git rev-list HEAD --branches --not --remotes --tags"
_WORK_IN_SUBMODULE = f"git status --porcelain && {_UNPUSHED_IN_SUBMODULE}"
# It prints the new commit, and runs no hook. The commit is taken back when the task is resumed, so the hooks still see
# the work before it is shipped.
_COMMIT_OPEN_WORK = f"""
{ADD_ALL}
add_all . || exit
git diff --cached --quiet && exit
author=$2
{WITH_AN_AUTHOR}
git commit-tree --no-gpg-sign -p HEAD -m "$1" "$(git write-tree)"
"""
# It is moved aside in one step, so that a kill leaves no half of a worktree that looks like unsaved work.
# Git then forgets it: forcing twice covers the lock of an unfinished checkout.
# With its last worktree it would remove `worktrees`, which a sandbox may have mounted, so a file keeps that in use.
_DELETE = """
aside="$1.removed"
discard() { rm -rf "$1" 2>/dev/null || { chmod -R u+w "$1"; rm -rf "$1"; }; }
discard "$aside" || exit
[ ! -e "$1" ] || mv "$1" "$aside" || exit
{
    in_use="$(git rev-parse --git-common-dir)/worktrees/.in-use-$$" && touch "$in_use"
    git worktree remove --force --force "$1"
    rm -f "$in_use"
} > /dev/null 2>&1
rm -rf "${XDG_DATA_HOME:-$HOME/.local/share}"/opencode/snapshot/*/"$3"*
discard "$aside" && discard "$2"
"""
# As `git branch -D`, which would also rewrite the config.
_DELETE_BRANCH = '[ -n "$(git for-each-ref --format="%(worktreepath)" "$1")" ] || git update-ref --no-deref -d "$1"'


async def remove(project: Git, job: RemoveWorktree) -> Removed | Kept:
    worktree, repository = job.worktree, project.repository_of(job.worktree)
    has_files = worktree.is_ready and await project.exists(worktree.path)
    if job.open_work == "refuse" and (unsaved := await _unsaved_work(repository, job, has_files)):
        return Kept(f"it has {unsaved}")
    if has_files and worktree.path not in await repository.worktree_paths():
        raise Problem(f"Git no longer knows {code(worktree.path, 300)} as a worktree of the project, so I left it.")
    if job.open_work == "commit" and has_files and (kept := await _commit_open_work(repository, job)):
        return kept
    await delete(repository, worktree)
    return await _keep_or_delete_the_branch(repository, job)


async def _keep_or_delete_the_branch(repository: Git, job: RemoveWorktree) -> Removed:
    worktree, ref = job.worktree, f"refs/heads/{job.worktree.branch}"
    tip = await repository.read("for-each-ref", "--format=%(objectname)", ref)
    was_pushed = bool(await remote_that_has(repository, worktree))
    is_unused = not was_pushed and (tip in ("", worktree.start) or worktree.folder is Folder.NEW)
    if job.open_work == "commit" and not is_unused:
        unpushed = await repository.read("rev-list", "-1", "--ignore-missing", ref, "--not", "--remotes")
        return Removed(replace(worktree, folder=Folder.REMOVED), has_unpushed_work=bool(unpushed))
    await delete_branch(repository, worktree.branch)
    folder = Folder.REMOVED if was_pushed or job.open_work == "commit" else Folder.DELETED
    return Removed(replace(worktree, folder=folder, was_unused=is_unused))


async def _commit_open_work(repository: Git, job: RemoveWorktree) -> Kept | None:
    """It is kept if a commit on its branch could not hold all that it has."""
    files = repository.among_the_models_files(job.worktree.path)
    if await files.read("branch", "--show-current") != job.worktree.branch:
        return Kept("it is not on its own branch")
    if await files.read("ls-files", "--unmerged") or await files.ask("rev-parse", "--quiet", "--verify", "MERGE_HEAD"):
        return Kept("it has an unfinished merge")
    new_files = await files.read("ls-files", "-z", "--others", "--exclude-standard")
    if any(name.endswith("/") for name in new_files.split("\0")):
        return Kept("it has another repository in it")
    submodules = await files.quietly(*_IN_EACH_SUBMODULE, _WORK_IN_SUBMODULE)
    if succeeded(submodules, _CANNOT_TELL).strip():
        return Kept("it has unpushed work in a submodule")
    committed = await files.quiet_script(_COMMIT_OPEN_WORK, OPEN_WORK_SUBJECT, job.author, timeout_s=SLOW_S)
    if commit := succeeded(committed, "Git would not commit its open work.").strip():
        # A sandbox for an old folder can move no branch.
        await repository.read("update-ref", f"refs/heads/{job.worktree.branch}", commit_id(commit))
    return None


async def ends_with_open_work(repository: Git, branch: str) -> bool:
    return await repository.read("for-each-ref", "--format=%(subject)", f"refs/heads/{branch}") == OPEN_WORK_SUBJECT


async def delete_branch(repository: Git, branch: str) -> None:
    await repository.script(_DELETE_BRANCH, f"refs/heads/{branch}")


async def delete(repository: Git, worktree: Worktree) -> None:
    """With the snapshots that OpenCode took of it."""
    places = worktree.path, once.folder_of_records(worktree), worktree.snapshots_name
    deleted = await repository.script(_DELETE, *places, timeout_s=SLOW_S)
    succeeded(deleted, "I could not remove the worktree.")


async def _unsaved_work(repository: Git, job: RemoveWorktree, exists: bool) -> str | None:
    worktree = job.worktree
    tips, found = [f"refs/heads/{worktree.branch}"], []
    if exists:
        files = repository.among_the_models_files(worktree.path)
        installed = [name for name in await left_out.find(files) if findings.is_installed_folder(name)]
        options = ("--porcelain", "--untracked-files=all", "--ignore-submodules=none")
        status = await files.quietly("git", "status", *options, "--", *left_out.as_pathspecs(installed))
        if changed := succeeded(status, _CANNOT_TELL).splitlines():
            found.append(counted(len(changed), "uncommitted file"))
        submodules = await files.quietly(*_IN_EACH_SUBMODULE, _UNPUSHED_IN_SUBMODULE)
        if succeeded(submodules, _CANNOT_TELL).strip():
            found.append("unpushed commits in a submodule")
        tips.append(commit_id(succeeded(await files.quietly("git", "rev-parse", "--verify", "HEAD"), _CANNOT_TELL)))
    kept = filter(None, [worktree.start, *job.merged_commits])
    elsewhere = (f"--exclude={worktree.branch}", "--branches", "--remotes", "--tags", *kept)
    if (
        only_here := await repository.ask("rev-list", "--count", "--ignore-missing", *tips, "--not", *elsewhere)
    ) is None:
        raise Problem(_CANNOT_TELL)
    if commits := int(only_here):
        found.append(counted(commits, "unpushed commit"))
    return " and ".join(found) or None
