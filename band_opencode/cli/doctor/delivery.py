"""Tries what comes between a task's work and its push, in the throwaway worktree, and looks at what comes after."""

import re
from pathlib import PurePosixPath

from band_opencode.cli.doctor.findings import Finding, as_sentences, fail, ok, warn
from band_opencode.core.jobs import Commit, Sign
from band_opencode.core.model.problems import Problem, TimedOut
from band_opencode.core.model.shipping import Setback
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.git import checking, committing, signing
from band_opencode.git.running import Git, succeeded

_MESSAGE = "chore: try a commit"
_MAKE_A_CHANGE = "echo 'A trial.' > band-opencode-doctor.txt && git add --force band-opencode-doctor.txt"
# Git does not pass on a hook's exit code.
_MISSING_PROGRAM = re.compile(r"not found|No such file or directory|No module named")
# Only a plain word is sure to name a program. Variables may be set before it, and brackets make it a function.
_FIRST_PROGRAM = re.compile(r"\s*(?:(?!PATH=)\w+=[\w./:-]*\s+)*([\w./+-]+)(?:\s*$|\s+[^\s(])")


async def commit_and_sign(git: Git, policy: Policy, worktree: Worktree, hint: str) -> Finding:
    files, where = git.among_the_models_files(worktree.path), policy.directory
    try:
        await checking.clear_litter(files)  # a task commits before its check, so no hook sees what that wrote
        succeeded(await files.script(_MAKE_A_CHANGE), "I could not add a file.")
        committed = await committing.commit(git, Commit(None, policy, worktree, "doctor", _MESSAGE, "doctor"))
        if isinstance(committed, Setback):
            finding = fail if _MISSING_PROGRAM.search(committed.text) else warn
            fix = f"Correct the hook, or have worktree_setup install what it needs.{hint}"
            return finding("commit", f"A trial commit in {where} was refused. {as_sentences(committed.text)} {fix}")
        await signing.sign(git, Sign(None, policy, worktree, committed))
    except TimedOut as problem:
        fix = "See that no hook or signing key waits for an answer."
        return warn("commit", f"A trial commit in {where} took too long: {as_sentences(problem)} {fix}")
    except Problem as problem:
        fix = "Make `git commit` work there for OpenCode's account without asking anything."
        return fail("commit", f"A trial commit in {where} failed. {as_sentences(problem)} {fix}")
    return ok("commit", f"work in {where} gets through its commit hooks, and any signing")


async def ship_command(git: Git, policy: Policy, worktree: Worktree, command: str) -> Finding:
    """It is never run, since it would publish something."""
    without_the_projects_files = str(PurePosixPath(worktree.path).parent)
    shell = git.at(without_the_projects_files if policy.is_confined else worktree.directory)
    parsed = await shell.run("sh", "-n", "-c", command)
    if parsed.exit_code:
        return fail("ship_command", f"The shell cannot read it: {as_sentences(parsed.output)} Correct it.")
    first, has_a_fallback = _FIRST_PROGRAM.match(command), "||" in command
    if first and not has_a_fallback and (await shell.script('command -v -- "$1"', first[1])).exit_code:
        return fail("ship_command", f"`{first[1]}` is not found. Correct it, or install it for OpenCode's account.")
    return ok("ship_command", "it is valid shell; only a real push runs it")
