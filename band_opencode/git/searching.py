"""Looks through every commit that no remote has yet. It reads git's objects only, and runs nothing of the model's."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import sha256

from band_opencode.core import findings, secret_files
from band_opencode.core.jobs import Search
from band_opencode.core.model.shipping import Finding, Setback, Shipment
from band_opencode.core.output.text import code
from band_opencode.core.secrets import Secrets
from band_opencode.git import once
from band_opencode.git.remotes import upstream_of
from band_opencode.git.running import SLOW_S, Git, succeeded

MAX_SEARCHED_MB = 50
MAX_FINDINGS = 20  # at a time, so that none can be overruled unseen
PAGE_BYTES = 900_000  # less than a program may print

_LOG = (
    "git -c core.quotePath=false --no-replace-objects log --cc --root --no-relative --no-renames "
    "--no-ext-diff --no-textconv --no-color --no-show-signature"
)
# `files` gets a row for each file that a commit adds or changes: whether its blob is new, its size, blob and path.
# `added` gets the new text as ASCII, with enough of the old around it to show a private key's first line.
_WRITE_LISTINGS = rf"""
folder=$1 base=$2
shift 2
mkdir -p "$folder" &&
{_LOG} --format= --raw --no-abbrev --diff-filter=d "$@" > "$folder/raw" &&
{_LOG} --format='diff --git a/ b/%n%w(0,1,1)%B' --patch --unified=10 --text --src-prefix=a/ --dst-prefix=b/ \
    "$@" > "$folder/patch" &&
git ls-tree -r --full-tree "$base" > "$folder/base" || exit
sed -nE 's#^:.* ([0-9a-f]+) [A-Z]+\t#\1 #p' "$folder/raw" | sort -u |
    git cat-file --batch-check='%(objectsize) %(objectname) %(rest)' |
    awk 'FILENAME == ARGV[1] {{ old[$3]; next }} {{ print ($2 in old ? "old" : "new"), $0 }}' "$folder/base" - \
    > "$folder/files" &&
grep -av '^[-@]' "$folder/patch" | LC_ALL=C tr -c '[:print:]\n' ' ' > "$folder/added"
"""
_PAGE = 'tail -c "+$2" "$1" | head -c "$3"'
_BASE_HAS_THE_VALUE = r"""
printf '%s\n' "$VALUE" | while read -r line; do
    printf '%s\n' "$line" | git grep --quiet --fixed-strings -f - "$1" -- :/ || exit
done
"""
_COPIED_FILES = 'IFS=; for pattern; do for path in $pattern; do head -c 64000 -- "$path" 2>/dev/null; echo; done; done'


@dataclass(frozen=True, slots=True)
class _File:
    path: str
    blob: str
    size: int
    is_new: bool  # the base has this content under no name


async def search(project: Git, job: Search) -> Shipment | Setback:
    repository, shipment = project.repository_of(job.worktree), job.shipment
    # A local base's own commits go out with the branch, so only what its upstream has is taken as known.
    published = await upstream_of(repository, shipment.base) or shipment.base
    base = await repository.commit_of(published) or await repository.commit_of(shipment.base) or job.worktree.start
    folder = f"{once.folder_of_records(job.worktree)}/search"
    await repository.lines(_WRITE_LISTINGS, folder, base, shipment.commit, "--not", "--remotes", base)
    listing, added = await _read(repository, f"{folder}/files"), await _read(repository, f"{folder}/added")
    await repository.run("rm", "-rf", "--", folder)

    rows = (line.split(" ", 3) for line in (listing or "").splitlines())
    files = [
        _File(row[3], row[2], int(row[1]), row[0] == "new") for row in rows if len(row) == 4 and row[1].isdecimal()
    ]
    found = await _unwanted_files(repository, base, [file for file in files if file.is_new], job.overruled)
    if listing is None or added is None:
        text = f"It adds over {MAX_SEARCHED_MB} MB, which is more than I search for secrets."
        found.append(_finding(text, *(file.blob for file in files)))
    else:
        await _learn_copied_secrets(repository, job)
        found += await _secrets(repository, base, added, job)
    if found := [finding for finding in found if finding.key not in job.overruled][:MAX_FINDINGS]:
        lines = "".join(f"\n- {finding.text}" for finding in found)
        return Setback("findings", f"The work has what I do not push:{lines}", tuple(found))
    return replace(
        shipment, ci_files=tuple({file.path: None for file in files if findings.is_ci_definition(file.path)})
    )


async def _read(repository: Git, path: str) -> str | None:
    """None if it is too long."""
    size = int((await repository.lines('wc -c < "$1"', path))[0])
    if size > MAX_SEARCHED_MB * 1_000_000:
        return None
    starts = range(1, size + 1, PAGE_BYTES)
    pages = [await repository.quiet_script(_PAGE, path, str(start), str(PAGE_BYTES)) for start in starts]
    return "".join(succeeded(page, "Git could not look through the work.") for page in pages)


async def _unwanted_files(repository: Git, base: str, files: list[_File], overruled: tuple[str, ...]) -> list[Finding]:
    suspects: dict[Finding, str] = {}  # with what the base must have for it to be no finding
    for file in files:
        if folder := findings.installed_folder_of(file.path):
            suspects[_finding(f"{code(folder)} holds installed packages or a cache.")] = folder.removesuffix("/")
        elif file.size > findings.MAX_FILE_MB * 2**20:
            suspects[_finding(f"{code(file.path)} has {file.size // 2**20} MB.", file.blob)] = file.path
        elif secret_files.is_secret(file.path):
            suspects[_finding(f"{code(file.path)} is a file for secrets.", file.blob)] = file.path
    found: list[Finding] = []
    for finding, path in suspects.items():
        is_open = len(found) < MAX_FINDINGS and finding.key not in overruled
        if is_open and not await repository.read("ls-tree", "--full-tree", base, "--", path):
            found.append(finding)
    return found


async def _learn_copied_secrets(repository: Git, job: Search) -> None:
    """The model can copy a value out of such a file without ever showing it."""
    if patterns := [
        pattern for pattern in job.policy.worktree_copy if secret_files.is_secret(pattern.replace("*", "x"))
    ]:
        for line in await repository.lines(_COPIED_FILES, *patterns):
            job.secrets.add_found(secret_files.values_in(line))


async def _secrets(repository: Git, base: str, added: str, job: Search) -> list[Finding]:
    found: list[Finding] = []
    for path, what, value in await asyncio.to_thread(dict.fromkeys, _suspects(added, job.secrets)):
        finding = _finding(f"{code(path) if path else 'A commit message'} has {what}.", value)
        if len(found) >= MAX_FINDINGS or finding.key in job.overruled:
            continue
        lines = {"VALUE": re.sub(r"\n\++", "\n", value).strip()}  # a key has several
        if (await repository.script(_BASE_HAS_THE_VALUE, base, timeout_s=SLOW_S, environment=lines)).exit_code:
            found.append(finding)
    return found


def _suspects(added: str, known: Secrets) -> Iterator[tuple[str, str, str]]:
    """Each one's path, kind and value."""
    for section in re.split(r"^diff --(?:git|cc) ", added, flags=re.MULTILINE):
        heading, _, text = section.partition("\n")
        path = heading.rpartition(" b/")[2]
        new_text = findings.new_text_in(text) if path else text  # a commit's message is all new
        yield from ((path, what, value) for what, value in findings.secrets_in(path, new_text, known))
        if marker := findings.conflict_marker_in(text):
            yield path, "the markers of a conflict", marker


def _finding(text: str, *content: str) -> Finding:
    return Finding(text, sha256("\n".join([text, *content]).encode()).hexdigest()[:16])
