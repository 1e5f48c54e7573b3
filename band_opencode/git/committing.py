"""Commits a task's open work, through the project's hooks."""

from band_opencode.core.jobs import Commit
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.shipping import Setback, Shipment
from band_opencode.core.output.text import code, path_listing
from band_opencode.git import left_out, once
from band_opencode.git.changes import fork_point
from band_opencode.git.protected import ADD_ALL
from band_opencode.git.remotes import remote_to_push_to
from band_opencode.git.running import WITH_AN_AUTHOR, Git, commit_id, shown, succeeded

MAX_FILES_NAMED = 20
_REFUSED = 99

# A hook that fixes files and fails, as pre-commit's do, gets a second try. To squash, the commits that the unpushed
# ones stand on become the new one's parents.
_COMMIT = f"""
message=$1 author=$2 squash_above=$3
shift 3
{WITH_AN_AUTHOR}{ADD_ALL}
merge_head=$(git rev-parse --git-path MERGE_HEAD)
add_all "$@" || exit
if [ -n "$squash_above" ]; then
    below=$(git rev-list --boundary HEAD --not --remotes "$squash_above" | sed -n 's/^-//p')
    if [ -n "$below" ]; then
        parents=$(git merge-base --independent $below $(cat "$merge_head" 2>/dev/null)) && rm -f "$merge_head" &&
            git reset --quiet --soft "$(echo "$parents" | head -1)" || exit
        others=$(echo "$parents" | tail -n +2)
        [ -z "$others" ] || echo "$others" > "$merge_head"
    fi
fi
is_all_committed() {{ git diff --cached --quiet && [ ! -e "$merge_head" ]; }}
commit() {{ is_all_committed || git commit --quiet --cleanup=whitespace --message "$message"; }}
tried=$(git write-tree)
if commit; then
    add_all "$@" || exit  # a hook can also fix a file and pass
    is_all_committed || git commit --quiet --amend --no-edit || exit {_REFUSED}
    exit
fi
add_all "$@" || exit
[ "$(git write-tree)" != "$tried" ] && commit || exit {_REFUSED}
"""
IN_CONFLICT = "git diff --name-only --diff-filter=U"
# A model that has been told may well resolve a file without adding it, so one that it has changed counts. Where git can
# write no markers, it leaves our version, or else theirs. A link or a submodule has to be added.
_STILL_IN_CONFLICT = r"""
git diff --name-only --diff-filter=U > /dev/null || exit
git diff -z --name-only --diff-filter=U | xargs -0 -r sh -c '
has_markers() { grep -sqE "^(<{7,}|>{7,}) " -- "$1"; }
is_as_git_left_it() {
    left=$(git rev-parse --quiet --verify ":2:$1" || git rev-parse --quiet --verify ":3:$1") &&
        { git hash-object -- "$1"; git hash-object --no-filters -- "$1"; } | grep -qx "$left"
}
for path; do
    if [ -L "$path" ] || [ -d "$path" ] || has_markers "$path" || is_as_git_left_it "$path"; then
        printf "%s\n" "$path"
    fi
done' sh
"""
# Names a submodule that differs from the base by something that its own remote lacks, or lacks its own commit.
_UNSHIPPED_SUBMODULE = """
git cat-file -e "$sha1" 2>/dev/null || { echo "$sm_path"; exit; }
git -C "$toplevel" diff --quiet --ignore-submodules=untracked "$START" -- "$sm_path" && exit
git diff --quiet HEAD && [ -z "$(git rev-list -1 HEAD --not --remotes --tags)" ] || echo "$sm_path"
"""


async def commit(project: Git, job: Commit) -> Shipment | Setback:
    worktree, files = job.worktree, project.among_the_models_files(job.worktree.path)
    repository, branch = project.repository_of(worktree), worktree.branch
    base, start = await fork_point(project, files, worktree, job.policy)
    remote = await remote_to_push_to(repository, base)
    if branch in (base, base.removeprefix(f"{remote}/")):
        raise Problem(f"{code(branch)} is the base branch, which I never push.")
    if (checked_out := await files.read("branch", "--show-current")) != branch:
        place = code(checked_out) if checked_out else "no branch"
        raise Problem(f"The worktree is on {place}, and I ship only {code(branch)}. Ask me to bring the work there.")
    if in_conflict := await files.lines(_STILL_IN_CONFLICT if job.is_after_a_setback else IN_CONFLICT):
        return Setback("conflict", f"A merge has left conflicts in {named(in_conflict)}.")
    await _require_pushed_submodules(files, start)

    unwanted = await left_out.find(files, start)
    arguments = (job.message, job.author, start if job.squash else "", *left_out.as_pathspecs(unwanted))
    finished = await once.run_alone(files, job.attempt, "sh", "-c", _COMMIT, "sh", *arguments)
    if finished.exit_code == _REFUSED:
        return Setback("hook", f"Git would not commit the work.{shown(finished)}")
    succeeded(finished, "Git could not commit the work, so nothing was pushed.")

    tip, start = await repository.read("rev-parse", "--verify", f"refs/heads/{branch}"), commit_id(start)
    commits = int(await repository.read("rev-list", "--count", f"{start}..{tip}"))
    has_changes = bool(await repository.read("diff-tree", "--raw", start, tip))
    if not (has_changes or worktree.pushed):  # the model has undone its work
        commits = 0
    is_new = bool(await repository.read("rev-list", "-1", tip, "--not", "--remotes", start))
    return Shipment(remote, base, tip, commits, is_new, tuple(unwanted))


def named(paths: list[str]) -> str:
    return path_listing(paths, MAX_FILES_NAMED)


async def _require_pushed_submodules(files: Git, start: str) -> None:
    for_each = ("git", "submodule", "--quiet", "foreach", _UNSHIPPED_SUBMODULE)
    found = await files.quietly(*for_each, environment={"START": start})
    if names := succeeded(found, "Git could not look into the submodules.").splitlines():
        raise Problem(
            f"There is unpushed work in submodule {named(names)}, or it lacks the commit that it should be on. "
            "Commit and push it there, or drop it, then `/ship` again."
        )
