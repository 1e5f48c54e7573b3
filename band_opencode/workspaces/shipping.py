"""Commits a room's open work and pushes its branch. It never forces, and pushes no other branch."""

import re
from dataclasses import replace

from band_opencode.core.jobs import CommitAndPush, Finished, RunShipCommand
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Pushed, Worktree
from band_opencode.core.output.text import code, listing
from band_opencode.workspaces import once
from band_opencode.workspaces.changes import fork_point
from band_opencode.workspaces.creating import fetch, remote_of
from band_opencode.workspaces.git import SLOW_S, Git, shown, succeeded

_COMMIT = """
git add --all || exit
git diff --cached --quiet && ! git rev-parse --quiet --verify MERGE_HEAD > /dev/null && exit
if ! git config user.name > /dev/null; then
    export GIT_AUTHOR_NAME="${GIT_AUTHOR_NAME:-$2}" GIT_COMMITTER_NAME="${GIT_COMMITTER_NAME:-$2}"
fi
export EMAIL="${EMAIL:-$2@band-opencode.invalid}"
git commit --quiet --cleanup=whitespace --message "$1"
"""
# Names a submodule that differs from the base by something that its own remote lacks.
_UNSHIPPED_SUBMODULE = """
git -C "$toplevel" diff --quiet --ignore-submodules=untracked "$START" -- "$sm_path" && exit
git diff --quiet HEAD && [ -z "$(git rev-list -1 HEAD --not --remotes --tags)" ] || echo "$sm_path"
"""
_NO_CREDENTIALS = re.compile(
    "could not read (Username|Password)|Authentication failed|Permission denied|Host key verification failed"
    "|returned error: 40[13]|terminal prompts disabled"
)


async def commit_and_push(project: Git, job: CommitAndPush) -> Pushed | None:
    worktree, files = job.worktree, project.among_the_models_files(job.worktree.path)
    repository, branch = project.repository_of(worktree), worktree.branch
    if not await project.exists(worktree.path):
        raise Problem("This room's worktree is no longer on disk. `/new --fresh` starts a new one.")
    base, start = await fork_point(project, files, worktree, job.policy)
    remote = await _remote(repository, base)
    if branch in (base, base.removeprefix(f"{remote}/")):
        raise Problem(f"{code(branch)} is the base branch, which I never push.")
    if (checked_out := await files.ask("symbolic-ref", "--quiet", "--short", "HEAD")) != branch:
        place = code(checked_out) if checked_out else "no branch"
        raise Problem(f"The worktree is on {place}, and I ship only {code(branch)}. Ask me to bring the work there.")
    await _require_work_that_can_be_committed(files, start)
    await _commit(files, job)
    if not (commits := int(await files.ask("rev-list", "--count", f"{start}..refs/heads/{branch}") or 0)):
        return None

    # From the repository and not the worktree, whose files a hook could otherwise run with the credentials at hand.
    push = ("git", "push", "--porcelain", "--set-upstream", "--no-follow-tags", "--recurse-submodules=no", "--")
    pushed = await repository.run(*push, remote, f"refs/heads/{branch}:refs/heads/{branch}", timeout_s=SLOW_S)
    if "[rejected]" in pushed.output:
        await fetch(repository, remote, branch)  # so that the model can merge without credentials
    if pushed.exit_code:
        pushed = replace(pushed, output=re.sub(r"(?m)^hint:.*\n", "", pushed.output))  # they are for a terminal's user
        raise Problem(f"The work is committed, but not pushed. {_why_not_pushed(pushed, remote)}{shown(pushed)}")
    # A clone of a single branch does not note the push by itself, and `/done` has to know of it.
    await repository.ask("update-ref", f"refs/remotes/{remote}/{branch}", f"refs/heads/{branch}")
    return Pushed(remote, base, commits, was_up_to_date="[up to date]" in pushed.output)


async def run_ship_command(project: Git, job: RunShipCommand) -> str:
    worktree, records = job.worktree, once.ship_records(job.worktree)
    if (output := await once.output_of_a_success(project, records)) is not None:
        return output
    environment = {"SHIP_TITLE": job.title, "SHIP_BRANCH": worktree.branch}
    command = ("sh", "-c", job.policy.ship_command or "")
    directory = await _empty_checkout(project, worktree) if job.policy.confine else worktree.directory
    finished = await once.run(project.at(directory), records, job.request_id, *command, environment=environment)
    if finished.exit_code == once.INTERRUPTED:
        raise Problem(
            "`ship_command` was interrupted, and I have not run it again, because it may have done its work. "
            f"If it has not, use `/ship` again.{shown(finished)}"
        )
    return succeeded(finished, f"`ship_command` failed with exit code {finished.exit_code}.")


async def _empty_checkout(project: Git, worktree: Worktree) -> str:
    """Git sees the room's branch there, but a program with credentials finds no file that the model wrote."""
    folder = f"{once.ship_records(worktree)}/checkout"
    made = await project.script('mkdir -p "$2" && cp -f "$1/.git" "$2"', worktree.path, folder)
    succeeded(made, "I could not make a folder for `ship_command`.")
    return folder


async def _require_work_that_can_be_committed(files: Git, start: str) -> None:
    if await files.ask("ls-files", "--unmerged"):
        raise Problem("The worktree has a merge with conflicts. Ask me to resolve them first.")
    for_each = ("git", "submodule", "--quiet", "foreach", _UNSHIPPED_SUBMODULE)
    found = await files.run(*for_each, environment={"START": start})
    if not found.exit_code and (names := [code(name) for name in found.output.splitlines()]):
        raise Problem(
            f"There is unpushed work in submodule {listing(names)}, which this branch cannot carry. "
            "Commit and push it there, or drop it, then `/ship` again."
        )


async def _commit(files: Git, job: CommitAndPush) -> None:
    command = ("sh", "-c", _COMMIT, "sh", job.message, job.author)
    if not (git_folder := await files.ask("rev-parse", "--absolute-git-dir")):
        raise Problem("Git cannot work in this room's worktree.")
    finished = await once.run(files, f"{git_folder}/band-opencode", job.request_id, *command)
    if finished.exit_code == once.INTERRUPTED:  # if it did commit, there is nothing left to commit twice
        await files.run("rm", "-f", "--", f"{git_folder}/index.lock")  # a killed git leaves it behind
        finished = await files.run(*command, timeout_s=SLOW_S)
    succeeded(finished, "Git would not commit the work, so nothing was pushed.")


async def _remote(repository: Git, base: str) -> str:
    remotes = (await repository.ask("remote") or "").split()
    if not remotes:
        raise Problem("The repository has no remote to push to. The operator should add one with `git remote add`.")
    return await remote_of(repository, base) or ("origin" if "origin" in remotes else remotes[0])


def _why_not_pushed(pushed: Finished, remote: str) -> str:
    if "[rejected]" in pushed.output:
        return f"The branch on {code(remote)} has commits that mine lacks, and I never force. Ask me to merge them in."
    if "[remote rejected]" in pushed.output:
        return f"{code(remote)} refused the push."
    if _NO_CREDENTIALS.search(pushed.output):
        return f"I have no credentials that {code(remote)} accepts. The operator should give OpenCode's account some."
    return f"Git could not push to {code(remote)}."
