"""Takes a turn's changes out of the work folder, and puts them back. What either overwrites is committed first.

The changes are merged into the files as they are now, so other people's edits stay. Neither HEAD nor the index moves.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha1
from posixpath import join

from band_opencode.core.jobs import Undo, Undone
from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import path_listing
from band_opencode.git.running import SLOW_S, Git, succeeded

REF = "refs/worktree/undone"  # in the checkout's own git folder, where even a confined room may write
MAX_FILES = 500  # each is an argument, and OpenCode 2 takes a command as one string
MAX_FILES_NAMED = 5

_ABSENT = f"000000 {'0' * 40}"  # a version of a file is its mode and its object
_SUBMODULE = "160000"
_DIFFERENCE = re.compile(r":(\d{6}) (\d{6}) (\w+) (\w+) \w\0([^\0]+)\0")
_FAILED = "I changed nothing, because git failed."

# OpenCode keeps its snapshots in a repository of its own, named after the checkout.
_FETCH = """
name=$1; shift
for snapshots in "${XDG_DATA_HOME:-$HOME/.local/share}"/opencode/snapshot/*/"$name"; do
    printf '%s\\n' "$@" | GIT_DIR=$snapshots git pack-objects -q --revs --local --stdout | git unpack-objects -q
done
"""
# Each script gets an empty index, and sees files as the snapshots do.
_START = """
set -e
scratch=$(mktemp -d); trap 'rm -rf "$scratch"' EXIT
export GIT_INDEX_FILE="$scratch/index" GIT_AUTHOR_NAME=band-opencode GIT_AUTHOR_EMAIL=agent@band-opencode.invalid
export GIT_COMMITTER_NAME="$GIT_AUTHOR_NAME" GIT_COMMITTER_EMAIL="$GIT_AUTHOR_EMAIL"
git() {
    command git -c core.autocrlf=false -c core.safecrlf=false -c core.sparseCheckout=false -c core.splitIndex=false \\
        -c core.fsmonitor= -c core.hooksPath=/dev/null -c submodule.recurse=false "$@"
}
differences() { git diff-tree -r -z --no-renames "$@"; }
"""
_COMPARE = 'while [ $# -gt 0 ]; do differences "$1" "$2"; printf "\\0/\\0"; shift 2; done'
_COMPARE_WITH_FILES = """
before=$1; git read-tree "$before"; touch -d "$2" "$scratch/then"; shift 2
git update-index --add --remove -- "$@"
differences "$before" "$(git write-tree)"
for file; do find "./$file" -prune -newer "$scratch/then" -exec printf '\\0\\0%s' "$file" ';' 2>/dev/null || :; done
"""
_READ = 'git update-index --add --remove -- "$@"; git ls-files --stage -z; git write-tree'
_MERGE = """
for object; do git cat-file blob "$object" > "$scratch/$object"; done
git merge-file --stdout "$scratch/$1" "$scratch/$2" "$scratch/$3" > "$scratch/merged"
git hash-object -w --no-filters "$scratch/merged"
"""
# The newest commit has the files as they were, and its parent as they are left. `read-tree` spares any that change now.
_WRITE = f"""
subject=$1; now=$2; shift 2
git read-tree "$now"; printf '%s\\0' "$@" | git update-index -z --index-info; wanted=$(git write-tree)
git read-tree "$now"; git update-index --refresh; git read-tree -n -m -u "$now" "$wanted"
last=$(git rev-parse --quiet --verify {REF} || :)
left=$(git commit-tree --no-gpg-sign ${{last:+-p "$last"}} -m "After $subject" "$wanted")
git update-ref {REF} "$(git commit-tree --no-gpg-sign -p "$left" -m "Before $subject" "$now")" "$last"
git read-tree -m -u "$now" "$wanted"
"""


@dataclass(frozen=True, slots=True)
class Step:
    """One answer of the model, with its tool calls. OpenCode's snapshots of it hold everyone's changes."""

    before: str  # a tree
    after: str  # empty if the step was cut short
    ended_at: float
    changed: frozenset[str]  # as OpenCode lists them, which serves where there is no `after`. All paths are absolute
    written: frozenset[str]  # those that its calls name as files to write
    may_write_more: bool  # as a command may


@dataclass(frozen=True, slots=True)
class _Change:
    path: str
    old: str
    new: str


RunBesideSnapshots = Callable[[Sequence[str]], Awaitable[object]]


async def undo(git: Git, job: Undo, steps: Sequence[Step], run_beside_snapshots: RunBesideSnapshots) -> Undone:
    if not (steps := [step for step in steps if step.before != step.after and (step.after or step.changed)]):
        return Undone()
    git = await _at_the_top(git)
    trees = {tree for step in steps for tree in (step.before, step.after) if tree}
    await run_beside_snapshots(("sh", "-c", _FETCH, "sh", sha1(git.directory.encode()).hexdigest(), *trees))

    reverting: list[_Change] = []
    doubtful, others = set[str](), set[str]()
    for step, (changes, edited_since) in reversed(list(zip(steps, await _changes_of(git, steps), strict=True))):
        for change in changes:
            is_written = join(git.directory, change.path) in step.written
            if not (is_written or step.may_write_more):
                others.add(change.path)
                continue
            if not is_written or change.path in edited_since:
                doubtful.add(change.path)
            reverting.append(_Change(change.path, change.new, change.old))
    if doubtful and job.scope is None:
        raise Problem(
            f"I undid nothing: I cannot tell whether that turn or someone else changed {_named(doubtful)}. "
            "`/undo all` takes that back too, and keeps a copy in git. `/undo safe` leaves it, and undoes the rest."
        )
    spared = doubtful if job.scope == "safe" else set[str]()
    now, wanted, clashing = await _merged(git, [change for change in reverting if change.path not in spared])
    if clashing and job.scope != "safe":
        raise Problem(
            f"I undid nothing: that would lose someone else's edit to {_named(clashing)}. "
            "`/undo safe` leaves that as it is, and undoes the rest."
        )
    subject = _subject("undo", job.prompt_id)
    await _write(git, subject, now, wanted)
    commit = await _find(git, subject)
    reverted = await _counted(git, commit) if commit else []
    return Undone(reverted, sorted(spared | clashing | (others - {change.path for change in reverted})), commit)


async def redo(git: Git, prompt_id: str) -> None:
    if not (commit := await _find(git, _subject("undo", prompt_id))):
        return  # no file was undone
    git = await _at_the_top(git)
    now, wanted, clashing = await _merged(git, _parsed(await _run(git, _COMPARE, f"{commit}~", commit)))
    if clashing:
        raise Problem(
            f"I restored nothing: that would lose a later edit to {_named(clashing)}. "
            f"`git show {commit}` has what was undone."
        )
    await _write(git, _subject("redo", prompt_id), now, wanted)


async def _changes_of(git: Git, steps: Sequence[Step]) -> list[tuple[list[_Change], list[str]]]:
    """For each step, what changed during it, and which of those files may hold later edits as well."""
    pairs = (tree for step in steps for tree in (step.before, step.after or step.before))
    outputs = (await _run(git, _COMPARE, *pairs)).split("\0/\0")  # which is no path
    return [
        (_parsed(output), []) if step.after else await _changes_of_one_cut_short(git, step)
        for step, output in zip(steps, outputs, strict=False)
    ]


async def _changes_of_one_cut_short(git: Git, step: Step) -> tuple[list[_Change], list[str]]:
    """The files as they are now stand in for its last snapshot."""
    ended_at = datetime.fromtimestamp(step.ended_at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    paths = _few_enough(path.removeprefix(f"{git.directory}/") for path in step.changed)
    output = await _run(git, _COMPARE_WITH_FILES, step.before, ended_at, *paths)
    return _parsed(output), re.findall("\0\0([^\0]+)", output)


async def _merged(git: Git, changes: Sequence[_Change]) -> tuple[str, dict[str, str], set[str]]:
    """The tree of these files now, the new version of each that changes, and those where a change clashes."""
    *entries, now = (await _run(git, _READ, *_few_enough(change.path for change in changes))).split("\0")
    present = {path: version.removesuffix(" 0") for version, _, path in (entry.partition("\t") for entry in entries)}
    wanted, clashing = dict(present), set[str]()
    for change in _joined(changes):
        if merged := await _merge(git, wanted.get(change.path, _ABSENT), change):
            wanted[change.path] = merged
        else:
            clashing.add(change.path)
    differing = {path for path, version in wanted.items() if version != present.get(path, _ABSENT)}
    return now.strip(), {path: wanted[path] for path in differing - clashing}, clashing


def _joined(changes: Sequence[_Change]) -> list[_Change]:
    """Changes of a file that follow on from each other become one, which does nothing if it is made twice."""
    by_path: dict[str, list[_Change]] = {}
    for change in changes:
        earlier = by_path.setdefault(change.path, [])
        follows_on = earlier and earlier[-1].new == change.old
        earlier.append(replace(earlier.pop(), new=change.new) if follows_on else change)
    return [change for of_a_file in by_path.values() for change in of_a_file]


async def _merge(git: Git, present: str, change: _Change) -> str | None:
    if present in (change.old, change.new):
        return change.new
    if change.old == change.new:
        return present
    (mode, old_mode, new_mode), objects = zip(*(v.split() for v in (present, change.old, change.new)), strict=True)
    if not {mode, old_mode, new_mode} <= {"100644", "100755"}:
        return None  # a link, or a file that one side lacks
    merged = await git.quiet_script(_START + _MERGE, *objects)
    return None if merged.exit_code else f"{new_mode if mode == old_mode else mode} {merged.output.strip()}"


async def _write(git: Git, subject: str, now: str, wanted: dict[str, str]) -> None:
    if wanted:
        entries = (f"{version}\t{path}" for path, version in wanted.items())
        finished = await git.script(_START + _WRITE, subject, now, *entries, timeout_s=SLOW_S)
        succeeded(finished, f"Git could not write the files. If it changed any, `{REF}` has them as they were.")


def _subject(command: str, prompt_id: str) -> str:
    return f"/{command} of {prompt_id}"


async def _find(git: Git, subject: str) -> str | None:
    search = ("--fixed-strings", f"--grep=Before {subject}", "--max-count=1", "--abbrev-commit")
    return await git.ask("rev-list", *search, REF, "--") or None


async def _counted(git: Git, commit: str) -> list[FileChange]:
    output = await _run(git, 'differences --numstat "$1~" "$1"', commit)
    rows = re.findall(r"(?:(\d+)|-)\t(?:(\d+)|-)\t([^\0]+)\0", output)  # a binary file has no lines
    return [FileChange(path, "", int(added or 0), int(removed or 0)) for added, removed, path in rows]


async def _at_the_top(git: Git) -> Git:
    return git.at((await _run(git, "git rev-parse --show-toplevel")).removesuffix("\n"))


async def _run(git: Git, script: str, *arguments: str) -> str:
    finished = await git.quiet_script(_START + script, *arguments, timeout_s=SLOW_S)
    if finished.is_cut:
        raise Problem("I changed nothing: too many files changed during that turn.")
    return succeeded(finished, _FAILED)


def _parsed(differences: str) -> list[_Change]:
    return [
        _Change(path, f"{old_mode} {old}", f"{new_mode} {new}")
        for old_mode, new_mode, old, new, path in _DIFFERENCE.findall(differences)
        if _SUBMODULE not in (old_mode, new_mode)
    ]


def _few_enough(paths: Iterable[str]) -> set[str]:
    if len(distinct := set(paths)) > MAX_FILES:
        raise Problem(f"I changed nothing: that is more than {MAX_FILES} files. Use git for it.")
    return distinct


def _named(paths: set[str]) -> str:
    return path_listing(sorted(paths), MAX_FILES_NAMED)
