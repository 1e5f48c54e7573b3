"""Runs `check_command` and the project's pre-push hook on the committed work, with the model's rights."""

from collections.abc import Sequence

from band_opencode.core.jobs import RunCheck
from band_opencode.core.model.problems import TimedOut
from band_opencode.core.model.shipping import Setback, Shipment
from band_opencode.core.output.text import duration
from band_opencode.git import left_out, once
from band_opencode.git.committing import named
from band_opencode.git.protected import ADD_ALL
from band_opencode.git.running import SLOW_S, WITH_AN_AUTHOR, Git, shown, succeeded

CHECK_TIMEOUT_S = 1800
MAX_CHECK_OUTPUT_CHARS = 3_000

# As git would call it. LFS's hook needs credentials, so its files go with the push.
_PRE_PUSH = """
hook=$(git rev-parse --git-path hooks/pre-push) && [ -x "$hook" ] || exit 0
ref=refs/heads/$2
theirs=$(git rev-parse --quiet --verify "refs/remotes/$1/$2" || echo "$3" | tr -c '\\n' 0)
echo "$ref $3 $ref $theirs" | GIT_LFS_SKIP_PUSH=1 "$hook" "$1" "$(git remote get-url --push "$1")"
"""
# Files of the work that the check has changed too, as a formatter does. Those changes are no litter.
_CHANGED_BY_BOTH = """
changed() { git -c core.quotePath=false diff --name-only --ignore-submodules "$@"; }
{ changed HEAD; changed "$1...HEAD"; } | sort | uniq -d
"""
# Someone may have edited a file meanwhile, so what is cleared away is kept in git.
_CLEAR_LITTER = f"""
author=band-opencode
{WITH_AN_AUTHOR}{ADD_ALL}
add_all "$@" || exit
git diff --cached --quiet && exit
litter=$(git commit-tree -p HEAD -m "What was cleared away after a check" "$(git write-tree)") &&
git update-ref --create-reflog refs/worktree/litter "$litter" &&
git diff --cached -z --name-only --no-renames |
    git --literal-pathspecs restore --staged --worktree --pathspec-from-file=- --pathspec-file-nul
"""


async def check(project: Git, job: RunCheck) -> Shipment | Setback:
    files = project.among_the_models_files(job.worktree.path)
    setback = await _run_check_command(files.at(job.worktree.directory), job) or await _run_pre_push(files, job)
    fixed = [] if setback else await files.lines(_CHANGED_BY_BOTH, job.shipment.base)
    await clear_litter(files, spared=fixed)
    if fixed:
        return Setback("check", f"The check changed {named(fixed)}, so what passed is not what was committed.")
    return setback or job.shipment


async def clear_litter(files: Git, spared: Sequence[str] = ()) -> None:
    pathspecs = left_out.as_pathspecs([*await left_out.find(files), *spared])
    succeeded(await files.script(_CLEAR_LITTER, *pathspecs, timeout_s=SLOW_S), "I could not clear up after the check.")


async def _run_check_command(files: Git, job: RunCheck) -> Setback | None:
    if not job.policy.check_command:
        return None
    key, command = f"check {job.shipment.commit} {job.attempt}", ("sh", "-c", job.policy.check_command)
    try:
        finished = await once.run_alone(files, key, *command, timeout_s=CHECK_TIMEOUT_S)
    except TimedOut:
        return Setback("check", f"`check_command` did not finish in {duration(CHECK_TIMEOUT_S)}.")
    failure = f"`check_command` failed with exit code {finished.exit_code}.{shown(finished, MAX_CHECK_OUTPUT_CHARS)}"
    return Setback("check", failure) if finished.exit_code else None


async def _run_pre_push(files: Git, job: RunCheck) -> Setback | None:
    shipment = job.shipment
    command = ("sh", "-c", _PRE_PUSH, "sh", shipment.remote, job.worktree.branch, shipment.commit)
    finished = await once.run_alone(files, f"pre-push {shipment.commit} {job.attempt}", *command)
    return (
        Setback("hook", f"The project's pre-push hook refused the work.{shown(finished)}")
        if finished.exit_code
        else None
    )
