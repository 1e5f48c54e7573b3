"""Notices from git alone that a branch has been merged, and moves later work to a new branch."""

from band_opencode.core.jobs import ReopenWorktree
from band_opencode.core.model.worktrees import Worktree
from band_opencode.git.protected import ADD_ALL, with_functions
from band_opencode.git.removing import delete_branch
from band_opencode.git.running import SLOW_S, UPDATE_SUBMODULES, WITH_AN_AUTHOR, Git, succeeded

# Prints the first of the commits whose work the base has: by a merge, a rebase, a squash, or a squash onto other
# changes nearby.
_FIRST_MERGED = """
base=$1
shift
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT && cd "$(git rev-parse --show-toplevel)" || exit
changes() { git diff-tree --patch --binary --no-renames "$@"; }
ids() { git patch-id --stable | cut -d ' ' -f 1; }
is_merged() {
    git merge-base --is-ancestor "$1" "$base" && return
    fork=$(git merge-base "$base" "$1") && whole=$(changes -U0 "$fork" "$1" | ids) && [ -n "$whole" ] || return
    commits=$(git cherry "$base" "$1") && [ -n "$commits" ] && ! echo "$commits" | grep -q '^+' && return
    git rev-list --no-merges -1000 "$fork..$base" | changes --stdin -U0 | ids | grep -qx "$whole" && return
    GIT_INDEX_FILE="$scratch/index" git read-tree "$base" &&
        doubts=$(changes "$fork" "$1" | GIT_INDEX_FILE="$scratch/index" git apply --cached --check --reverse \\
            --whitespace=nowarn 2>&1) && [ -z "$doubts" ]  # it only warns of another mode
}
for commit; do
    if is_merged "$commit" > /dev/null 2>&1; then echo "$commit"; break; fi
done
"""
# The later work is first kept as a commit on the old branch, so that this can be repeated after a kill.
# It becomes open work on the new one. If it conflicts, the next delivery gives that to the model.
_MOVE = f"""
old=$1 new=$2 base=$3 merged=$4 author=$5
{WITH_AN_AUTHOR}{ADD_ALL}
if [ "$(git branch --show-current)" = "$old" ]; then
    add_all . && kept=$(git commit-tree -p HEAD -m "Work after the merge" "$(git write-tree)") &&
        git update-ref "refs/heads/$old" "$kept" || exit
fi
later=$(git commit-tree -p "$(git merge-base "$old" "$merged")" -m "Work after the merge" "$old^{{tree}}") &&
    skip_protected HEAD "$base" && git checkout --quiet --force --no-track -B "$new" "$base" || exit
if git cherry-pick --no-commit "$later"; then
    git reset --quiet || exit
    git diff -z --name-only --no-renames --diff-filter=A "$later~" "$later" | git check-ignore -z --stdin |
        xargs -0 -r git --literal-pathspecs add --force --  # or they would drop out of the work
else
    [ -n "$(git ls-files --unmerged)" ] || exit
fi
{UPDATE_SUBMODULES}
"""


async def merged_commit(repository: Git, worktree: Worktree, remote: str) -> str | None:
    """The newest of its pushed commits whose work the base has."""
    if not worktree.base or (base := await repository.commit_of(worktree.base)) is None:
        return None
    theirs = await repository.commit_of(f"refs/remotes/{remote}/{worktree.branch}")
    pushed = [commit for commit in dict.fromkeys([theirs, *worktree.pushed]) if commit and commit != worktree.start]
    return next(iter(await repository.lines(_FIRST_MERGED, base, *pushed)), None)


async def move_later_work(repository: Git, job: ReopenWorktree, merged: str) -> str:
    """Gives the new branch. The merged one stays until the next merge."""
    worktree, script = job.worktree, with_functions(_MOVE, job.policy)
    branch, files = worktree.on_its_next_branch().branch, repository.among_the_models_files(worktree.path)
    moved = await files.script(script, worktree.branch, branch, worktree.base, merged, job.author, timeout_s=SLOW_S)
    succeeded(moved, "This task's branch has been merged, and I could not start a new one for later work.")
    if worktree.merges:
        await delete_branch(repository, worktree.branch_after(worktree.merges - 1))
    return branch
