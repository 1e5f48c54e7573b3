"""Everything that a room's directory holds beyond its base, committed or not."""

from band_opencode.core.jobs import ReadBranchChanges
from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import BranchChanges, Worktree
from band_opencode.core.policy import Policy
from band_opencode.git.running import SLOW_S, Git, succeeded

MAX_DIFF_BYTES = 990_000

# New files are added to a copy of the index, so that what the model has staged stays as it is.
_DIFF = f"""
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT || exit
cp -p "$(git rev-parse --git-path index)" "$scratch/index" 2>/dev/null
export GIT_INDEX_FILE="$scratch/index"
git add --all --intent-to-add . && git -c core.quotePath=false diff --output="$scratch/diff" \\
    --no-color --no-ext-diff --no-textconv --no-renames --no-relative --src-prefix=a/ --dst-prefix=b/ "$@" || exit
head -c {MAX_DIFF_BYTES} "$scratch/diff"
"""
# A shared directory has the operator's own files too. OpenCode asks before it reads these, and anyone may use `/diff`.
_WITHOUT_SECRETS = (":(exclude)*.env", ":(exclude)*.env.*")


async def read(project: Git, job: ReadBranchChanges) -> BranchChanges:
    files = project.among_the_models_files(job.worktree.path if job.worktree else project.directory)
    base, start = await fork_point(project, files, job.worktree, job.policy)
    failure = "Git could not work out the changes."
    counts = succeeded(await files.quiet_script(_DIFF, "--numstat", start, "--", ".", timeout_s=SLOW_S), failure)
    paths = (".",) if job.worktree else (".", *_WITHOUT_SECRETS)
    patch = succeeded(await files.quiet_script(_DIFF, start, "--", *paths, timeout_s=SLOW_S), failure)
    if len(patch.encode()) >= MAX_DIFF_BYTES:
        patch += "\n[The rest of the patch is left out.]\n"
    rows = (row for line in counts.splitlines() if len(row := line.split("\t", 2)) == 3)
    return BranchChanges(
        base, [FileChange(path, "", _count(added), _count(removed)) for added, removed, path in rows], patch
    )


async def require_repository(project: Git) -> None:
    finished = await project.among_the_models_files(project.directory).run("git", "rev-parse", "--git-dir")
    if "not a git repository" in finished.output:
        raise Problem("This room's directory is not a git repository.")
    succeeded(finished, "Git cannot work in this room's directory.")


async def fork_point(project: Git, files: Git, worktree: Worktree | None, policy: Policy) -> tuple[str, str]:
    """The base's name, and the last commit that the room's work has in common with it."""
    base = (worktree and worktree.base) or policy.worktree_base
    base = base or await project.ask("symbolic-ref", "--quiet", "--short", "HEAD") or "HEAD"
    if common := await files.ask("merge-base", "--end-of-options", base, "HEAD") or (worktree and worktree.start):
        return base, common
    raise Problem("That needs a git repository with a commit.")


def _count(lines: str) -> int:
    return int(lines) if lines.isdecimal() else 0  # a binary file has none
