"""Makes a worktree that is ready for work: on the newest base, with submodules, copied files and set-up."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import PurePosixPath

from band_opencode.core.jobs import BuildWorktree, Finished, PlanWorktree
from band_opencode.core.model.problems import Outdated, Problem, TimedOut
from band_opencode.core.model.worktrees import Folder, Worktree
from band_opencode.core.output.text import code
from band_opencode.git import once
from band_opencode.git.protected import with_functions
from band_opencode.git.remotes import fetch, fetch_base, remote_that_has, remote_to_push_to, upstream_of
from band_opencode.git.removing import delete, ends_with_open_work
from band_opencode.git.running import SLOW_S, UPDATE_SUBMODULES, Git, shown, succeeded
from band_opencode.git.version import require_recent

SETUP_TIMEOUT_S = 1800
MAX_SLUG_CHARS = 30
MAX_COMMITS_SEARCHED = 200

_WORKTREES_FOLDER = """
folder="${XDG_DATA_HOME:-$HOME/.local/share}/band-opencode/worktrees"
mkdir -p "$folder" && cd "$folder" && pwd -P
"""
# The pattern is the operator's, and may have wildcards.
_COPY = """
IFS=
for path in $1; do
    [ -e "$path" ] || { echo "$path does not exist in $PWD"; exit 1; }
    folder="$2/$(dirname -- "$path")"
    mkdir -p "$folder" && cp -RLp -- "$path" "$folder" || exit
done
"""
# `--init` would replace the shared config, so what `git clone --recurse-submodules` sets is added to it in place.
# Git refuses a submodule on the same host by default, to protect those who clone a stranger's repository.
_GET_SUBMODULES = r"""
git config submodule.active > /dev/null ||
    printf '\n[submodule]\n\tactive = .\n' >> "$(git rev-parse --git-path config)"
git -c protocol.file.allow=always submodule --quiet update &&
git -c protocol.file.allow=always submodule --quiet foreach git submodule --quiet update --init --recursive
"""
# Husky's hooks are ignored files, which its installer puts in the operator's checkout alone.
_COPY_INSTALLED_HOOKS = """
cd "$(git rev-parse --show-toplevel)" && hooks=$(git config core.hooksPath) || exit 0
case "$hooks" in /* | "~"* | *..*) exit 0 ;; esac
for folder in "$hooks" "$hooks/_"; do
    [ -d "$folder" ] && [ ! -e "$1/$folder" ] && git check-ignore -q -- "$folder/pre-commit" || continue
    mkdir -p "$1/$folder" && cp -Rp -- "$folder/." "$1/$folder" || exit
done
"""
_CHECK_OUT = f'skip_protected HEAD "$1" && git checkout --quiet --force "$@" -- && {UPDATE_SUBMODULES}'
_REQUIRE_IGNORED = """
IFS=
for path in $1; do
    git check-ignore -q -- "$path" || { echo "git does not ignore $path, so /ship would commit it"; exit 1; }
done
"""


async def plan(project: Git, job: PlanWorktree) -> Worktree:
    require_recent((await project.run("git", "version")).output)
    prefix = await _place_in_repository(project)
    base, start = await _fetch_base(project, await _name_of_the_base(project, job))
    await _require_the_newest_commit(project, job.payload, base, start)
    if job.unfinished:
        return replace(job.unfinished, base=base, start=start)
    made = await project.quiet_script(_WORKTREES_FOLDER)
    folder = succeeded(made, "I could not make the folder for worktrees.").strip()
    owner, slug = _slug(job.owner, 80), _slug(job.title, MAX_SLUG_CHARS) or "work"
    taken = (await project.ask("for-each-ref", "--format=%(refname)", f"refs/**/band/{owner}/*") or "").split()
    numbers = count(job.number + 1)
    while True:
        number = next(numbers)
        branch, path = f"band/{owner}/{slug}" + (f"-{number}" if number > 1 else ""), f"{folder}/{owner}-{number}"
        if not any(ref.endswith(f"/{branch}") for ref in taken) and not await project.exists(path):
            return Worktree(path, branch, str(PurePosixPath(path, prefix)), project.directory, base, start)


async def build(project: Git, job: BuildWorktree) -> str:
    """No turn has run in this folder yet, so whatever an earlier try left of it is thrown away.

    What runs with the operator's rights sees only a commit of the base. A branch's own work is checked out after that.
    """
    worktree, policy, is_new = job.worktree, job.policy, job.worktree.folder is Folder.NEW
    if policy.worktree_setup:
        with suppress(TimedOut):  # one that hangs must not block the task for good
            await once.wait_for(project, once.set_up_records(worktree), worktree.path, SETUP_TIMEOUT_S)
    await delete(project, worktree)
    target = ("--no-track", "-B", worktree.branch) if is_new else ("--detach",)
    start = worktree.start if is_new else await _restore_the_branch(project, worktree)
    add = ("git", "worktree", "add", "--quiet", "--force", *target, worktree.path, start)
    succeeded(await project.run(*add, timeout_s=SLOW_S), "I could not make this room's worktree.")
    if not await project.exists(worktree.directory):
        raise Problem(
            f"{code(project.directory, 300)} is not committed in {code(worktree.base)}, so a worktree lacks it."
        )
    if await project.exists(f"{worktree.path}/.gitmodules"):
        updated = await project.at(worktree.path).script(_GET_SUBMODULES, timeout_s=SLOW_S)
        succeeded(updated, "I could not get the submodules.")
    succeeded(await project.script(_COPY_INSTALLED_HOOKS, worktree.path), "I could not copy the project's hooks.")
    files = project.among_the_models_files(worktree.directory)
    for pattern in policy.worktree_copy:
        what_failed = f"I could not copy {code(pattern)} from `worktree_copy`."
        succeeded(await project.script(_COPY, pattern, worktree.directory, timeout_s=SLOW_S), what_failed)
        # Asked where `/ship` will commit, since a sandbox may lack an ignore file that git has outside.
        succeeded(await files.script(_REQUIRE_IGNORED, pattern), what_failed)
    if not is_new:
        return await _set_up_again(project, files, job)
    if policy.worktree_setup:
        setup = await _set_up(files, job, policy.worktree_setup)
        succeeded(setup, f"`worktree_setup` failed with exit code {setup.exit_code}, so I did not start.")
    return ""


async def _set_up(files: Git, job: BuildWorktree, command: str) -> Finished:
    """It runs the project's code, and its dependencies'. Outside a sandbox it can outlive us, so it leaves a record."""
    worktree, argv = job.worktree, ("sh", "-c", command)
    if job.policy.is_confined:
        return await files.run(*argv, timeout_s=SETUP_TIMEOUT_S)
    return await once.run(files, once.set_up_records(worktree), worktree.path, *argv, timeout_s=SETUP_TIMEOUT_S)


async def _set_up_again(project: Git, files: Git, job: BuildWorktree) -> str:
    """The open work comes last, so that the set-up cannot overwrite it. A failure must not lock the branch away."""
    branch, trouble = job.worktree.branch, ""
    what_failed = f"I could not check out {code(branch)}."
    top, check_out = files.at(job.worktree.path), with_functions(_CHECK_OUT, job.policy)
    if job.policy.worktree_setup:
        has_open_work = await ends_with_open_work(project, branch)
        committed = f"refs/heads/{branch}{'~' * has_open_work}"
        succeeded(await top.script(check_out, committed, "--detach", timeout_s=SLOW_S), what_failed)
        setup = await _set_up(files, job, job.policy.worktree_setup)
        if setup.exit_code:
            trouble = f"`worktree_setup` failed on {code(branch)}, and I am going on without it.{shown(setup)}"
    succeeded(await top.script(check_out, branch, timeout_s=SLOW_S), what_failed)
    return trouble


async def _restore_the_branch(project: Git, worktree: Worktree) -> str:
    """Gives the last commit that it has in common with its base."""
    tip = await _tip_of_its_branch(project, worktree)
    await project.read("update-ref", f"refs/heads/{worktree.branch}", tip)
    common = await project.ask("merge-base", "--end-of-options", worktree.base or "HEAD", tip)
    return common or worktree.start or "HEAD"


async def _tip_of_its_branch(project: Git, worktree: Worktree) -> str:
    """The local branch, or else the remote's."""
    branch = worktree.branch
    if local := await project.read("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}"):
        return local
    if remote := await remote_that_has(project, worktree):
        failure = f"I could not fetch {code(branch)}. If it has been deleted, `/new --fresh` starts a new task."
        succeeded(await fetch(project, remote, branch), failure)
        return await project.read("rev-parse", "--verify", f"refs/remotes/{remote}/{branch}")
    if worktree.was_unused:
        return worktree.start
    raise Problem(f"Branch {code(branch)} no longer exists. `/new --fresh` starts a new task.")


async def _place_in_repository(project: Git) -> str:
    finished = await project.quietly("git", "rev-parse", "--show-prefix")
    if "not a git repository" in finished.output:
        raise Problem(
            f"{code(project.directory, 300)} is not a git repository, so this room cannot have a worktree. "
            'The operator should make it one, or set `isolation = "shared"`.'
        )
    return succeeded(finished, f"Git cannot work in {code(project.directory, 300)}.").strip("\n")


async def _name_of_the_base(project: Git, job: PlanWorktree) -> str | None:
    if job.base_branch is None:
        return job.policy.worktree_base
    # It comes from a payload, and becomes part of a refspec.
    if job.base_branch == "HEAD" or await project.ask("check-ref-format", f"refs/heads/{job.base_branch}") is None:
        raise Problem(
            f"The delivery has no branch's name where `branch_from` points: {code(job.base_branch or 'nothing')}."
        )
    return f"{await remote_to_push_to(project, job.policy.worktree_base or '')}/{job.base_branch}"


async def _require_the_newest_commit(project: Git, payload: str, base: str, tip: str) -> None:
    named = set() if tip[:7] in payload else set(re.findall(r"\b[0-9a-f]{40,64}\b", payload))
    if named and named.intersection((await project.read("rev-list", f"-{MAX_COMMITS_SEARCHED}", tip)).split()):
        raise Outdated(f"{code(base)} has moved on since the commit that failed, so I leave that.")


async def _fetch_base(project: Git, named: str | None) -> tuple[str, str]:
    """Its name, and its newest commit."""
    base = named or await project.read("branch", "--show-current") or "HEAD"
    if not await _fetch_if_remote(project, base):
        base = await _upstream_if_newer(project, base)
    if (start := await project.commit_of(base)) is None:
        cause = f"Git knows no {code(base)}: check `worktree_base`." if named else "The repository needs a commit."
        raise Problem(f"I could not make this room's worktree. {cause}")
    return start if base == "HEAD" else base, start


async def _fetch_if_remote(project: Git, name: str) -> bool:
    if fetched := await fetch_base(project, name):
        succeeded(fetched, f"I could not fetch {code(name)}.")
    return fetched is not None


async def _upstream_if_newer(project: Git, base: str) -> str:
    """Nobody pulls in an unattended clone, so `main` stands for what it tracks, unless it has commits of its own."""
    upstream = await upstream_of(project, base)
    if not upstream or not await _fetch_if_remote(project, upstream):
        return base
    own_commits = await project.ask("rev-list", "--count", f"refs/remotes/{upstream}..refs/heads/{base}")
    return upstream if own_commits == "0" else base


def _slug(text: str, limit: int) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub("[^a-z0-9]+", "-", plain)[:limit].strip("-")
