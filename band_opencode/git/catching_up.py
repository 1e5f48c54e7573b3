"""Makes committed work a descendant of all that the remote has, so that pushing it needs no force."""

from dataclasses import replace

from band_opencode.core.jobs import CatchUp
from band_opencode.core.model.problems import Problem, RemoteUnreachable
from band_opencode.core.model.shipping import Setback, Shipment
from band_opencode.core.output.text import code
from band_opencode.git import once
from band_opencode.git.committing import IN_CONFLICT, named
from band_opencode.git.protected import with_functions
from band_opencode.git.remotes import did_not_answer, fetch, fetch_base
from band_opencode.git.running import UPDATE_SUBMODULES, WITH_AN_AUTHOR, Git, shown

_MERGE = f"""
author=$1 commit=$2
shift 2
{WITH_AN_AUTHOR}
git merge --abort 2>/dev/null  # one that a kill cut short
commit_protected "$commit"
git merge --quiet --ff --no-edit "$@" "$commit" && {UPDATE_SUBMODULES}
"""
_CHANGE_ID = 'git diff-tree --patch --binary --no-renames -U0 "$1" "$2" | git patch-id --stable | cut -d " " -f 1'


async def catch_up(project: Git, job: CatchUp) -> Shipment | Setback:
    worktree, shipment = job.worktree, job.shipment
    repository, files = project.repository_of(worktree), project.among_the_models_files(worktree.path)
    own = f"refs/heads/{worktree.branch}"
    # Any other failure will strike the push too, which explains it.
    for fetched in (
        await fetch_base(repository, shipment.base),
        await fetch(repository, shipment.remote, worktree.branch),
    ):
        if fetched and did_not_answer(fetched):
            raise RemoteUnreachable(
                f"The work is committed, but {code(shipment.remote)} does not answer.{shown(fetched)}"
            )

    theirs = f"{shipment.remote}/{worktree.branch}"
    rewritten = await _pushed_and_since_rewritten(repository, job, theirs)
    # The base goes first. What was pushed and rewritten then stays in the history only, with none of its changes.
    for name in filter(None, [shipment.base, rewritten, theirs]):
        commit = await repository.commit_of(name)
        if commit is None or await _contains(repository, own, commit):
            continue
        options = ("--strategy=ours",) if name == rewritten else ()
        subject = (
            f"Merge commit '{name}'" if name == rewritten else f"Merge branch '{name}'"
        )  # hooks know git's wording
        command = ("sh", "-c", with_functions(_MERGE, job.policy), "sh", job.author, commit, "-m", subject, *options)
        merged = await once.run_alone(files, f"{await repository.commit_of(own)} {commit} {job.attempt}", *command)
        if merged.exit_code:
            in_conflict = await files.lines(IN_CONFLICT)
            cause = f" It has left conflicts in {named(in_conflict)}." if in_conflict else shown(merged)
            return Setback("conflict", f"{code(name)} has moved on, and merging it in did not work.{cause}")

    tip = await repository.read("rev-parse", "--verify", own)
    start = await repository.commit_of(shipment.base) or worktree.start
    commits = int(await repository.read("rev-list", "--count", f"{start}..{tip}"))
    change_id = "".join(await repository.lines(_CHANGE_ID, start, tip))
    return replace(shipment, commit=tip, commits=commits, change_id=change_id, was_rewritten=bool(rewritten))


async def _pushed_and_since_rewritten(repository: Git, job: CatchUp, theirs: str) -> str | None:
    """The last push, if the model has replaced it. Raises `Problem` where going on would undo what a person did."""
    if not job.worktree.pushed:
        return None
    pushed, own, base = job.worktree.pushed[0], f"refs/heads/{job.worktree.branch}", job.shipment.base
    is_still_ours = await _contains(repository, own, pushed)
    if await repository.commit_of(theirs) and not await _contains(repository, theirs, pushed):
        if is_still_ours:
            raise Problem(
                f"Someone has taken commits off {code(theirs)}, and a push would bring them back. "
                "Ask me to redo the new work on top of that branch."
            )
        return None
    if is_still_ours:
        return None

    async def authors(*revisions: str) -> set[str]:
        return set((await repository.read("log", "--no-show-signature", "--format=%ae", *revisions, "--")).split())

    if await authors(pushed, "--not", own, base) - await authors(own, "--not", base) - await authors("-1", pushed):
        raise Problem(
            f"The model has dropped commits that others pushed to {code(theirs)}. Ask me to merge that again."
        )
    return pushed


async def _contains(repository: Git, branch: str, commit: str) -> bool:
    return not await repository.read("rev-list", "-1", f"{branch}..{commit}")
