"""Makes a worktree that is ready for work: on the newest base, with submodules, copied files and set-up."""

import re
import unicodedata
from itertools import count
from pathlib import PurePosixPath

from band_opencode.core.jobs import BuildWorktree, Finished, PlanWorktree
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output.text import code
from band_opencode.workspaces.git import SLOW_S, Git, succeeded
from band_opencode.workspaces.removing import delete

SETUP_TIMEOUT_S = 1800
MAX_SLUG_CHARS = 30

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
_REQUIRE_IGNORED = """
IFS=
for path in $1; do
    git check-ignore -q -- "$path" || { echo "git does not ignore $path, so /ship would commit it"; exit 1; }
done
"""


async def plan(project: Git, job: PlanWorktree) -> Worktree:
    prefix = await _place_in_repository(project)
    if job.number == 0 and (earlier := await _made_by_an_earlier_release(project, job.earlier_name, prefix)):
        return earlier
    base, start = await _fetch_base(project, job.policy.worktree_base)
    folder = succeeded(await project.script(_WORKTREES_FOLDER), "I could not make the folder for worktrees.").strip()
    owner, slug = _slug(job.owner, 80), _slug(job.title, MAX_SLUG_CHARS) or "work"
    taken = (await project.ask("for-each-ref", "--format=%(refname)", f"refs/**/band/{owner}/*") or "").split()
    numbers = count(job.number + 1)
    while True:
        number = next(numbers)
        branch, path = f"band/{owner}/{slug}" + (f"-{number}" if number > 1 else ""), f"{folder}/{owner}-{number}"
        if not any(ref.endswith(f"/{branch}") for ref in taken) and not await project.exists(path):
            return Worktree(path, branch, str(PurePosixPath(path, prefix)), project.directory, base, start)


async def build(project: Git, job: BuildWorktree) -> None:
    """No turn has run in it yet, so whatever an earlier try left of it is thrown away."""
    worktree, policy = job.worktree, job.policy
    await delete(project, worktree)
    add = ("git", "worktree", "add", "--quiet", "--force", "--no-track", "-B", worktree.branch, worktree.path)
    succeeded(await project.run(*add, worktree.start, timeout_s=SLOW_S), "I could not make this room's worktree.")
    if not await project.exists(worktree.directory):
        raise Problem(
            f"{code(project.directory, 300)} is not committed in {code(worktree.base)}, so a worktree lacks it."
        )
    if await project.exists(f"{worktree.path}/.gitmodules"):
        # Git refuses a submodule on the same host by default, to protect those who clone a stranger's repository.
        update = ("git", "-c", "protocol.file.allow=always", "submodule", "update", "--quiet", "--init", "--recursive")
        succeeded(await project.at(worktree.path).run(*update, timeout_s=SLOW_S), "I could not get the submodules.")
    files = project.among_the_models_files(worktree.directory)
    for pattern in policy.worktree_copy:
        what_failed = f"I could not copy {code(pattern)} from `worktree_copy`."
        succeeded(await project.script(_COPY, pattern, worktree.directory, timeout_s=SLOW_S), what_failed)
        # Asked where `/ship` will commit, since a sandbox may lack an ignore file that git has outside.
        succeeded(await files.script(_REQUIRE_IGNORED, pattern), what_failed)
    if policy.worktree_setup:  # it runs the project's code, and its dependencies'
        setup = await files.run("sh", "-c", policy.worktree_setup, timeout_s=SETUP_TIMEOUT_S)
        succeeded(setup, f"`worktree_setup` failed with exit code {setup.exit_code}, so I did not start.")


async def remote_of(project: Git, base: str) -> str | None:
    """The remote that a name such as `origin/main` begins with."""
    remotes = (await project.ask("remote") or "").split()
    return max((remote for remote in remotes if base.startswith(f"{remote}/")), key=len, default=None)


async def fetch(project: Git, remote: str, branch: str) -> Finished:
    refspec = () if branch == "HEAD" else (f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}",)
    command = ("git", "fetch", "--quiet", "--no-recurse-submodules", "--", remote, *refspec)
    return await project.run(*command, timeout_s=SLOW_S)


async def _place_in_repository(project: Git) -> str:
    finished = await project.run("git", "rev-parse", "--show-prefix")
    if "not a git repository" in finished.output:
        raise Problem(
            f"{code(project.directory, 300)} is not a git repository, so this room cannot have a worktree. "
            'The operator should make it one, or set `isolation = "shared"`.'
        )
    return succeeded(finished, f"Git cannot work in {code(project.directory, 300)}.").strip("\n")


async def _fetch_base(project: Git, base: str | None) -> tuple[str, str]:
    """Its name, and its newest commit."""
    if base and not await _fetch_if_remote(project, base):
        base = await _upstream_if_newer(project, base)
    start = await project.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{base or 'HEAD'}^{{commit}}")
    if start is None:
        cause = f"Git knows no {code(base)}: check `worktree_base`." if base else "The repository needs a commit."
        raise Problem(f"I could not make this room's worktree. {cause}")
    return base or await project.ask("symbolic-ref", "--quiet", "--short", "HEAD") or start, start


async def _fetch_if_remote(project: Git, name: str) -> bool:
    if (remote := await remote_of(project, name)) is None:
        return False
    branch = name.removeprefix(f"{remote}/")
    if (await fetch(project, remote, branch)).exit_code:  # another room's fetch may have held the lock
        succeeded(await fetch(project, remote, branch), f"I could not fetch {code(name)}.")
    return True


async def _upstream_if_newer(project: Git, base: str) -> str:
    """Nobody pulls in an unattended clone, so `main` stands for what it tracks, unless it has commits of its own."""
    upstream = await project.ask("for-each-ref", "--format=%(upstream:lstrip=2)", f"refs/heads/{base}")
    if not upstream or not await _fetch_if_remote(project, upstream):
        return base
    own_commits = await project.ask("rev-list", "--count", f"refs/remotes/{upstream}..refs/heads/{base}")
    return upstream if own_commits == "0" else base


async def _made_by_an_earlier_release(project: Git, name: str, prefix: str) -> Worktree | None:
    for path in await project.worktree_paths():
        if (found := PurePosixPath(path).name).startswith(name) and await project.exists(path):
            return Worktree(
                path, f"opencode/{found}", str(PurePosixPath(path, prefix)), project.directory, is_ready=True
            )
    return None


def _slug(text: str, limit: int) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub("[^a-z0-9]+", "-", plain)[:limit].strip("-")
