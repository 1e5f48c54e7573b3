"""Checks the way from a base to a pushed branch in each project of a worktree room, as the account that will go it."""

from collections.abc import AsyncIterator
from dataclasses import replace
from secrets import token_hex

from band_opencode.cli.doctor import rehearsal
from band_opencode.cli.doctor.findings import Finding, as_sentences, fail, ok, warn
from band_opencode.cli.doctor.repository import cannot_open
from band_opencode.cli.doctor.running import within
from band_opencode.cli.doctor.visit import Use
from band_opencode.confine.view import Host
from band_opencode.core.jobs import PlanWorktree
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.git import creating, remotes
from band_opencode.git.running import Git, RunsPrograms, succeeded

REMOTE_TIMEOUT_S = 60

# Rooms that agree on these keys make the same worktrees, and ship them alike.
_KEY_PREFIXES = ("directory", "worktree", "check", "ship_command", "confine", "network")
_KEYS = {key for key in Policy.model_fields if key.startswith(_KEY_PREFIXES)}
# A dry run logs in as a push does, and sends nothing. It never tries to write, so a remote on this host is asked that.
_DRY_PUSH = """
git push --dry-run --quiet --no-verify --no-follow-tags --recurse-submodules=no -- "$1" "$2:refs/heads/$3" || exit
folder=$(git remote get-url --push -- "$1") && cd "$(git rev-parse --show-cdup)./" && folder=${folder#file://}
for objects in "$folder/objects" "$folder/.git/objects"; do
    [ ! -d "$objects" ] || [ -w "$objects" ] || { echo "$(id -un) cannot write in $objects"; exit 1; }
done
"""
_HAS_BRANCH = 'git ls-remote --exit-code -- "$(git remote get-url --push -- "$1")" "refs/heads/$2"'


async def examine(
    uses: list[Use], run_program: RunsPrograms, secrets: Secrets, host: Host | None = None
) -> AsyncIterator[Finding]:
    """The rooms have one directory. `host` is for confined ones."""
    git = Git(within(REMOTE_TIMEOUT_S, run_program), uses[0].policy.directory, is_trusted=True)
    tried = set()
    for use in sorted(uses, key=lambda use: not use.ships):  # of rooms that are alike, one that ships asks the most
        for directory in (use.policy.directory, *use.policy.projects.values()):
            policy = use.policy.model_copy(update={"directory": directory})
            if directory != git.directory and not await git.exists(directory):
                yield cannot_open(directory)
            elif policy.has_own_branches and (alike := policy.model_dump_json(include=_KEYS)) not in tried:
                tried.add(alike)
                async for finding in _project(
                    git.at(directory), replace(use, policy=policy), run_program, secrets, host
                ):
                    yield finding


async def _project(
    git: Git, use: Use, run_program: RunsPrograms, secrets: Secrets, host: Host | None
) -> AsyncIterator[Finding]:
    try:
        worktree = await creating.plan(git, PlanWorktree(None, use.policy, f"doctor-{token_hex(4)}", "trial", 0))
    except Problem as problem:
        yield fail(
            "base",
            f"No task can start in {git.directory}. {as_sentences(problem)} Check worktree_base and `git remote -v`, "
            "and that `git fetch` works there for OpenCode's account without asking anything.",
        )
        return
    remote = await remotes.remote_to_push_to(git, worktree.base) if await git.read("remote") else None
    yield await _base(git, worktree, remote if use.ships else None)
    yield await _push(git, worktree, remote, use.ships)
    will_commit = use.ships and remote is not None
    async for finding in rehearsal.examine(use.policy, worktree, run_program, secrets, host, will_commit):
        yield finding


async def _base(git: Git, worktree: Worktree, ships_to: str | None) -> Finding:
    if ships_to and await git.read("rev-list", "-1", worktree.start, "--not", f"--remotes={ships_to}"):
        return warn(
            "base",
            f"Tasks in {git.directory} start from {worktree.base}, which has commits that {ships_to} lacks, and a job "
            f'would push them with its work. Set worktree_base to a branch there, such as "{ships_to}/main".',
        )
    return ok("base", f"tasks in {git.directory} start from {worktree.base}, at {worktree.start[:7]}")


async def _push(git: Git, worktree: Worktree, remote: str | None, ships: bool) -> Finding:
    if remote is None:
        if ships:
            return fail("push", f"A job ships from {git.directory}, which has no remote. Run `git remote add` there.")
        return ok("push", f"{git.directory} has no remote, so /ship will not work there")
    finding, prefix = fail if ships else warn, worktree.branch.partition("/")[0]
    try:
        succeeded(await git.script(_DRY_PUSH, remote, worktree.start, worktree.branch), "")
        is_prefix_taken = not (await git.script(_HAS_BRANCH, remote, prefix)).exit_code  # a dry run misses that
    except Problem as problem:
        return finding(
            "push",
            f"Work in {git.directory} cannot be pushed to {remote}: {as_sentences(problem)} Check `git remote -v`, and "
            "give OpenCode's account a login that may write there, such as an SSH key with no passphrase.",
        )
    if is_prefix_taken:
        return finding(
            "push",
            f"{remote} has a branch named `{prefix}`, so it can take none named `{prefix}/...`, as every task's is. "
            f"Rename that branch, then run `git fetch --prune` in {git.directory}.",
        )
    return ok("push", f"{remote} takes a dry run from {git.directory}; only a real push meets its hooks and rules")
