"""Makes a worktree as a task would, and tries `worktree_setup`, `check_command` and a commit, each for a limited time.

It belongs to a throwaway copy of the repository, because a set-up may install hooks or change git's config.
"""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from band_opencode.cli.doctor import delivery, project_secrets, sandbox
from band_opencode.cli.doctor.findings import Finding, as_sentences, fail, note, ok, warn
from band_opencode.cli.doctor.running import CANNOT_START, within
from band_opencode.confine.view import Host
from band_opencode.confine.work_folder import Place
from band_opencode.core.jobs import BuildWorktree, Finished, RunProgram
from band_opencode.core.model.problems import Problem, TimedOut
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.git import creating
from band_opencode.git.running import SLOW_S, Git, RunsPrograms, shown, succeeded

STEP_TIMEOUT_S = 120
LAST_LINES_SEARCHED = 10  # a test's own output, further up, may hold the same words
MAX_OUTPUT_SHOWN = 400

# The history is borrowed, and not copied. The remotes take no push, since a hook may push whatever is committed.
_COPY_REPOSITORY = """
real=$(git rev-parse --path-format=absolute --git-common-dir) && copy=$1/git || exit
mkdir -m 700 "$1" && mkdir -p "$copy/objects/info" && echo "$real/objects" > "$copy/objects/info/alternates" || exit
for name in HEAD config hooks info packed-refs refs reftable shallow; do
    [ ! -e "$real/$name" ] || cp -RH "$real/$name" "$copy" || exit
done
git config --file "$copy/config" --unset core.worktree
for remote in $(git remote); do
    git config --file "$copy/config" --replace-all "remote.$remote.pushurl" /dev/null || exit
done
echo "$real/objects"
"""
_REMOVE = 'rm -rf "$1" 2>/dev/null || { chmod -R u+w "$1"; rm -rf "$1"; }'
# How shells and task runners say that there is nothing of that name to run.
_NOTHING_TO_RUN = re.compile(
    r"No rule to make target|no makefile found|\] Error 12[67]$|Missing script|Command \S+ not found|no such command"
    r"|does not contain recipe|Failed to spawn|python[\d.]*: (No module named|can't open file)"
    r"|^sh: .*(syntax error|cannot open|not found)",
    re.IGNORECASE | re.MULTILINE,
)
_IN_A_SANDBOX = " If it works outside the sandbox, add what it misses to confine_read, confine_env or network_allow."


@dataclass(frozen=True, slots=True)
class _Stage:
    """Runs each program where a room would, but with the copy in place of the repository."""

    policy: Policy
    worktree: Worktree
    copy: str
    run_outside: RunsPrograms
    host: Host | None
    secrets: Secrets
    branches: str | None = None  # as in `Place`; a set-up's sandbox has none

    def git(self) -> Git:
        return Git(within(STEP_TIMEOUT_S, self.run), self.policy.directory, is_trusted=True)

    def once_set_up(self) -> "_Stage":
        return replace(self, branches=str(PurePosixPath("refs/heads", self.worktree.branch).parent))

    async def run(self, job: RunProgram) -> Finished:
        """A failure's output is masked here, since a finding shows only its end, and half a secret matches nothing."""
        finished = await self._run(job)
        assert isinstance(finished, Finished)
        if job.is_trusted or not finished.exit_code:
            return finished
        for directory in (self.policy.directory, self.worktree.directory):  # a set-up may write a `.env` of its own
            folder = Git(self.run_outside, directory, is_trusted=True)
            await project_secrets.learn(folder, self.policy.worktree_copy, self.secrets)
        return replace(finished, output=self.secrets.mask(finished.output))

    async def _run(self, job: RunProgram) -> object:
        if job.directory == self.policy.directory:
            job = replace(job, environment={**job.environment, "GIT_DIR": self.copy})
        if job.is_trusted or self.host is None:
            return await self.run_outside(job)
        place = Place(Path(self.worktree.path), Path(self.worktree.directory), self.branches)
        async with sandbox.for_programs(self.host, self.policy, place) as run_inside:
            return await run_inside(job)


async def examine(
    policy: Policy, planned: Worktree, run_program: RunsPrograms, secrets: Secrets, host: Host | None, will_commit: bool
) -> AsyncIterator[Finding]:
    """`host` is for a confined room."""
    real, folder = Git(run_program, policy.directory, is_trusted=True), planned.path
    place_inside = PurePosixPath(planned.directory).relative_to(folder)
    worktree = replace(planned, path=f"{folder}/work", directory=str(PurePosixPath(folder, "work", place_inside)))
    commands = [f"`{line}`" for line in (policy.worktree_setup, policy.check_command) if line]
    if will_commit:
        commands.append("the commit hooks")
    if commands:
        what = f"{' and '.join(commands)} in a throwaway worktree of {policy.directory}"
        yield note("worktree", f"running {what}, for up to {STEP_TIMEOUT_S} s each")
    try:
        copied = succeeded(await real.script(_COPY_REPOSITORY, folder), "I could not copy the repository.")
        borrowed_objects = copied.splitlines()[-1]
        stage = _Stage(
            sandbox.also_reading(policy, borrowed_objects), worktree, f"{folder}/git", run_program, host, secrets
        )
        findings = await _rehearse(stage, policy, worktree, will_commit)
    except Problem as problem:
        findings = [fail("worktree", f"None could be tried in {folder}. {as_sentences(problem)} Put that right.")]
    finally:
        removed = await real.script(_REMOVE, folder, timeout_s=SLOW_S)
    for finding in findings:
        yield finding
    if removed.exit_code:
        yield warn("worktree", f"The throwaway one could not be removed. Delete {folder}.")


async def _rehearse(stage: _Stage, policy: Policy, worktree: Worktree, will_commit: bool) -> list[Finding]:
    where = f"{worktree.base} of {policy.directory}"
    try:
        await creating.build(stage.git(), BuildWorktree(None, policy, worktree))
    except TimedOut:
        untried = "the rest of it and check_command were" if policy.check_command else "the rest of it was"
        cause = f"Setting up {where} was stopped after {STEP_TIMEOUT_S} s, so {untried} not tried"
        return [warn("worktree", f"{cause}. A task waits longer: try one with /task.")]
    except Problem as problem:
        fix = f"Correct that, in the config or on {worktree.base}.{_hint(policy)}"
        return [fail("worktree", f"No task can start from {where}. {as_sentences(problem)} {fix}")]
    and_set_up = ", and set up" if policy.worktree_setup else ""
    findings = [ok("worktree", f"one can be made from {where}{and_set_up}")]
    git = stage.once_set_up().git()
    if policy.check_command:
        findings.append(await _check(git.among_the_models_files(worktree.directory), policy, where))
    if will_commit:
        findings.append(await delivery.commit_and_sign(git, policy, worktree, _hint(policy)))
    if policy.ship_command:
        findings.append(await delivery.ship_command(git, policy, worktree, policy.ship_command))
    return findings


async def _check(files: Git, policy: Policy, where: str) -> Finding:
    command, hint = f"`{policy.check_command}`", _hint(policy)
    try:
        finished = await files.run("sh", "-c", policy.check_command or "", timeout_s=STEP_TIMEOUT_S)
    except TimedOut:
        return ok("check", f"{command} starts on {where}. It was stopped after {STEP_TIMEOUT_S} s, so it may yet fail")
    if not finished.exit_code:
        return ok("check", f"{command} passes on {where}")
    said = as_sentences(f"exit code {finished.exit_code}.{shown(finished, MAX_OUTPUT_SHOWN)}")
    if _did_not_start(finished):
        fix = "Correct check_command, or have worktree_setup install what it needs."
        return fail("check", f"{command} cannot run on {where}: {said} {fix}{hint}")
    fix = "Make it pass there, or a task must mend that before it can ship."
    return warn("check", f"{command} already fails on {where}: {said} {fix}{hint}")


def _did_not_start(finished: Finished) -> bool:
    last_lines = "\n".join(finished.output.splitlines()[-LAST_LINES_SEARCHED:])
    return finished.exit_code in CANNOT_START or bool(_NOTHING_TO_RUN.search(last_lines))


def _hint(policy: Policy) -> str:
    return _IN_A_SANDBOX if policy.is_confined else ""
