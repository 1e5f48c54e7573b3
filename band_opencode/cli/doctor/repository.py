"""Tries what an agent needs in its directory, as the account that will do the work: writing and git."""

import getpass
import re
from collections.abc import AsyncIterator

from band_opencode.cli import access, system_service
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.running import NOT_FOUND, Run
from band_opencode.core.jobs import Finished
from band_opencode.core.policy import Policy
from band_opencode.git import version

_TRY_WRITING = 'file=$(mktemp "$1/.band-opencode-doctor.XXXXXX") && rm "$file"'
# The agent's name would go on the operator's own commits too.
_SET_OWN_IDENTITY = 'git config --global user.name "YOUR NAME" && git config --global user.email "YOUR ADDRESS"'
_GIT = ("env", "LANGUAGE=en", "git")


def cannot_open(directory: str) -> Finding:
    return fail("directory", f"OpenCode cannot open {directory}. Create it, and let OpenCode's user in.")


async def examine(
    run: Run, directory: str, policies: list[Policy], opencode_sees_git: bool = True
) -> AsyncIterator[Finding]:
    try:
        version.require_recent((await run([*_GIT, "version"])).output)
    except version.TooOld as problem:
        yield fail("git", str(problem))
        return
    account = (await run(["id", "-un"])).output.strip()
    git = await run([*_GIT, "rev-parse", "--path-format=absolute", "--git-common-dir"])
    git_folder = git.output.rstrip("\n").rpartition("\n")[2]  # warnings may come first
    yield await _writing(run, account, [directory] if git.exit_code else [directory, git_folder], policies)
    if git.exit_code:
        yield _without_git(git, account, directory, policies)
        return
    yield await _identity(run, account, directory, policies)
    if not opencode_sees_git and git_folder.endswith("/.git"):  # it does not count a bare repository
        yield warn("git", f"OpenCode opened {directory} before git worked there. Restart it, or /diff shows nothing.")


async def _writing(run: Run, account: str, folders: list[str], policies: list[Policy]) -> Finding:
    only_reads = all(policy.approval_mode == "auto_decline" and policy.isolation == "shared" for policy in policies)
    for folder in folders:
        if (tried := await run(["sh", "-c", _TRY_WRITING, "sh", folder])).exit_code:
            reason = tried.output.strip().rpartition(": ")[2]
            fix = "Give that account access: `band-opencode install` prints the commands."
            return (warn if only_reads else fail)("writing", f"{account} cannot write in {folder}: {reason}. {fix}")
    return ok("writing", f"{account} can write in {folders[0]}")


def _without_git(git: Finished, account: str, directory: str, policies: list[Policy]) -> Finding:
    needs_git = any(policy.isolation == "worktree" for policy in policies)
    if git.exit_code == NOT_FOUND:
        return (fail if needs_git else warn)("git", "/diff and /undo need it. Install it: sudo apt install git")
    if refused := re.search(r"dubious ownership in repository at '(.*)'$", git.output, re.MULTILINE):
        fix = access.trust_repository(account, refused[1])
        return fail("git", f"It refuses {account} in {refused[1]}, which another user owns. Run: {fix}")
    if "not a git repository" not in git.output:
        return fail("git", f"It fails for {account} in {directory}: {' '.join(git.output.split())[:300]}")
    if needs_git:
        return fail("directory", f'{directory} is no git repository. Run `git init`, or set isolation = "shared".')
    return ok("git", f"{directory} is no repository, so /diff and /undo will not work there")


async def _identity(run: Run, account: str, directory: str, policies: list[Policy]) -> Finding:
    is_given_one = all(policy.is_confined for policy in policies)
    if is_given_one or (await run([*_GIT, "var", "GIT_COMMITTER_IDENT"])).exit_code == 0:
        return ok("git", f"works for {account} in {directory}")
    is_the_operator = account == getpass.getuser() and not system_service.is_this_process()
    fix = _SET_OWN_IDENTITY if is_the_operator else " && ".join(access.set_git_identity(account))
    return warn("git", f"{account} has no name and address to commit with, so ships carry the agent's name. Run: {fix}")
