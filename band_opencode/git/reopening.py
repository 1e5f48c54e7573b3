"""Gets a worktree ready for a turn or a delivery: with what the remote has, and on a branch that is not merged."""

from contextlib import suppress
from dataclasses import replace

from band_opencode.core.jobs import Finished, ReadCheckedOut, ReopenWorktree
from band_opencode.core.model.problems import Problem, TimedOut
from band_opencode.core.model.worktrees import Reopened
from band_opencode.core.output.text import code, counted
from band_opencode.git import left_out, merged
from band_opencode.git.checking import clear_litter
from band_opencode.git.protected import ADD_ALL, with_functions
from band_opencode.git.remotes import fetch, fetch_base, has_no_such_branch, remote_that_has, upstream_of
from band_opencode.git.removing import ends_with_open_work
from band_opencode.git.running import QUICK_S, SLOW_S, UPDATE_SUBMODULES, WITH_AN_AUTHOR, Git

# A merge is tried only with nothing open, where giving it up loses nothing.
_MERGE = f"""
author=$2
{WITH_AN_AUTHOR}
commit_protected "$1"
if ! git merge --quiet --ff-only "$1"; then
    [ -z "$(git status --porcelain)" ] && ! git rev-parse --quiet --verify MERGE_HEAD || exit 1
    git merge --quiet --no-edit "$1" || {{ git merge --abort; exit 1; }}
fi
{UPDATE_SUBMODULES}
"""
# Open work comes along, or else git changes nothing.
_FOLLOW = f'skip_protected HEAD "$2" && git checkout --quiet --no-track -B "$1" "$2" && {UPDATE_SUBMODULES}'
# It prints the branch that keeps the work, if there was any.
_SET_ASIDE = f"""
branch=$1 pushed=$2 author=$3
shift 3
{WITH_AN_AUTHOR}{ADD_ALL}
add_all "$@" || exit
git diff --cached --quiet && git merge-base --is-ancestor HEAD "$pushed" && exit
kept=$(git commit-tree -p HEAD -m "Work that was not pushed" "$(git write-tree)") || exit
aside=$branch.unpushed-$(git rev-parse --short "$kept")
git update-ref "refs/heads/$aside" "$kept" && skip_protected HEAD "$pushed" &&
    git checkout --quiet --force --no-track -B "$branch" "$pushed" && {UPDATE_SUBMODULES} && echo "$aside"
"""
# It prints something if there is any. The real index is left alone.
_UNPUSHED_WORK = f"""
{ADD_ALL}
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT &&
    cp -p "$(git rev-parse --git-path index)" "$scratch/index" || exit
export GIT_INDEX_FILE="$scratch/index"
add_all "$@" || exit
git diff --cached --quiet || echo changes
git rev-list -1 HEAD --not --remotes
"""


async def reopen(project: Git, job: ReopenWorktree) -> Reopened:
    reopened = await _bring_up_to_date(project, job)
    if not (reopened.exists and job.looks_for_unpushed_work):
        return reopened
    files = project.among_the_models_files(job.worktree.path)
    pathspecs = left_out.as_pathspecs(await left_out.find(files))
    return replace(reopened, has_unpushed_work=bool(await files.lines(_UNPUSHED_WORK, *pathspecs)))


async def _bring_up_to_date(project: Git, job: ReopenWorktree) -> Reopened:
    worktree, files = job.worktree, project.among_the_models_files(job.worktree.path)
    repository = project.repository_of(worktree)
    if not await project.exists(worktree.path):
        return Reopened(exists=False)
    if (branch := await checked_out(project, job)) not in (worktree.branch, worktree.on_its_next_branch().branch):
        return Reopened(exists=True)
    if await ends_with_open_work(repository, worktree.branch):
        await files.read("reset", "--quiet", "HEAD~")
    if worktree.has_litter:
        await clear_litter(files)

    remote = await remote_that_has(repository, worktree)
    merged_into = await upstream_of(repository, worktree.base) or worktree.base
    job = replace(job, worktree=replace(worktree, base=merged_into))
    fetched = await _fetch(repository, job, remote)
    if remote is None:
        return Reopened(True)
    news = []
    is_deleted = fetched is not None and has_no_such_branch(fetched)
    if branch == worktree.branch:  # or else a move to the next branch was cut short
        if worktree.is_to_start_over:
            news.append(await _set_unpushed_work_aside(files, job, await _last_seen_on(repository, job, remote)))
        news.append(await _bring_in(repository, files, job, remote))

    left_behind = await merged.merged_commit(repository, job.worktree, remote)
    if job.finished_commit and not left_behind:
        left_behind = await repository.commit_of(job.finished_commit) or next(iter(worktree.pushed), None)
    if is_deleted and worktree.is_to_start_over:  # its pull request was closed
        left_behind = left_behind or await _last_seen_on(repository, job, remote)
    next_branch = await merged.move_later_work(repository, job, left_behind) if left_behind else None
    if is_deleted and not next_branch:
        news.append(f"The remote no longer has {code(worktree.branch)}, and I do not see its work in the base.")
    elif not is_deleted and (fetched is None or fetched.exit_code):
        news.append(f"I could not fetch, so I may lack what others have pushed to {code(worktree.branch)} or its base.")
    return Reopened(True, " ".join(filter(None, news)), next_branch)


async def _fetch(repository: Git, job: ReopenWorktree, remote: str | None) -> Finished | None:
    """Gives how fetching the branch went. A turn can do without it, and without the base."""
    with suppress(TimedOut):
        await fetch_base(repository, job.worktree.base, QUICK_S)
        return await fetch(repository, remote, job.worktree.branch, QUICK_S) if remote else None
    return None


async def _last_seen_on(repository: Git, job: ReopenWorktree, remote: str) -> str:
    """The branch's tip there, or our last push if git's note of that has been pruned."""
    return await repository.commit_of(f"refs/remotes/{remote}/{job.worktree.branch}") or job.worktree.pushed[0]


async def _set_unpushed_work_aside(files: Git, job: ReopenWorktree, pushed: str) -> str:
    worktree = job.worktree
    pathspecs = left_out.as_pathspecs(await left_out.find(files))
    arguments = (worktree.branch, pushed, job.author, *pathspecs)
    printed = await files.lines(with_functions(_SET_ASIDE, job.policy), *arguments)
    return f"What the last run did not push is kept on the local branch {code(printed[-1])}." if printed else ""


async def checked_out(project: Git, job: ReadCheckedOut | ReopenWorktree) -> str | None:
    """As the repository has it, so that nothing runs among the model's files."""
    listing = await project.repository_of(job.worktree).read("worktree", "list", "--porcelain")
    for entry in listing.split("\n\n"):
        facts = dict(line.partition(" ")[::2] for line in entry.splitlines())
        if facts.get("worktree") == job.worktree.path:
            return facts["branch"].removeprefix("refs/heads/") if "branch" in facts else None
    raise Problem(f"Git no longer knows {code(job.worktree.path, 300)} as a worktree. `/new --fresh` moves on.")


async def _bring_in(repository: Git, files: Git, job: ReopenWorktree, remote: str) -> str:
    branch = job.worktree.branch
    theirs = f"refs/remotes/{remote}/{branch}"
    if await _is_rewritten_and_we_have_nothing_new(repository, job, theirs):
        followed = await files.script(with_functions(_FOLLOW, job.policy), branch, theirs, timeout_s=SLOW_S)
        then = "My open work is in the way of their version" if followed.exit_code else "I go on from their version"
        return f"Someone has rebased or rewritten {code(branch)}. {then}."
    unseen = (
        "rev-list",
        "--count",
        "--ignore-missing",
        theirs,
        "--not",
        f"refs/heads/{branch}",
        *job.worktree.pushed[:1],
    )
    if not (behind := int(await repository.read(*unseen))):
        return ""
    commits = f"{counted(behind, 'commit')} that others pushed to {code(branch)}"
    if (await files.script(with_functions(_MERGE, job.policy), theirs, job.author, timeout_s=SLOW_S)).exit_code:
        return f"I could not bring in {commits}. I will merge them before the next push."
    return f"Brought in {commits}."


async def _is_rewritten_and_we_have_nothing_new(repository: Git, job: ReopenWorktree, theirs: str) -> bool:
    """Then a merge would bring back the commits that they replaced."""
    if not job.worktree.pushed:
        return False
    pushed, own = job.worktree.pushed[0], f"refs/heads/{job.worktree.branch}"

    async def lacks(*revisions: str) -> bool:
        return bool(await repository.ask("rev-list", "-1", *revisions, "--"))

    if not (await lacks(f"{theirs}..{pushed}") and await lacks(f"{theirs}..{own}")):
        return False
    with_no_copy_there = ("--cherry-pick", "--right-only", f"{theirs}...{own}")
    return not await repository.read("rev-list", *with_no_copy_there, f"^{pushed}", "--")
