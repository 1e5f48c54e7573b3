"""Puts a task's commits and uncommitted files in a git bundle.

Git meets the model's files only through a scratch repository, which borrows the real one's objects and has no config.
So no filter or hook can run, and nothing is written to the real one.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from band_opencode.cli.backup.archive import Work, new_file
from band_opencode.cli.backup.repository import Repository, open_plain
from band_opencode.core import findings, secret_files
from band_opencode.core.errors import FatalError
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.secrets import Secrets
from band_opencode.git.removing import OPEN_WORK_SUBJECT

_AUTHOR = ("-c", "user.name=band-opencode", "-c", "user.email=agent@band-opencode.invalid")
_LFS_POINTER = re.compile(r"\+oid sha256:[0-9a-f]{64}$")  # in a patch
_UNREADABLE_FOLDER = re.compile(r"could not open directory '(.*)': (.*)")
_OVERLAP = 2**13  # more than a secret's length


def save(real: Repository, worktree: Worktree, folder: Path, secrets: Secrets, miss: Callable[[str], None]) -> Work:
    branch, git_folder = f"refs/heads/{worktree.branch}", real.git_folder()
    refs = real.refs(branch, f"{branch}.unpushed-*", f"refs/remotes/*/{worktree.branch}")
    pushed = "".join(f"^{commit}\n" for commit in real.default_branches())
    with real.scratch() as scratch:
        copy = Repository(real.user, str(scratch), _AUTHOR, reads_users_config=False)
        copy.git("init", "--bare", "--template=", f"--object-format={real.git('rev-parse', '--show-object-format')}")
        with real.user.acting():
            (scratch / "objects/info/alternates").write_bytes(bytes(git_folder / "objects"))
            for name in ("info", "shallow"):
                (scratch / name).symlink_to(git_folder / name)
        if worktree.is_ready:
            try:
                tree = _files_as_a_tree(real, scratch, worktree, refs[branch], secrets, miss)
                if tree != copy.git("rev-parse", f"{refs[branch]}^{{tree}}"):
                    refs[branch] = copy.git("commit-tree", "-p", refs[branch], "-m", OPEN_WORK_SUBJECT, tree)
            except (FatalError, OSError, KeyError) as error:
                miss(f"its uncommitted files ({error})")
        copy.git("update-ref", "--stdin", text="".join(f"create {ref} {commit}\n" for ref, commit in refs.items()))
        if not copy.git("rev-list", "-1", "--all", "--stdin", text=pushed):
            return Work(refs=refs)
        with (bundle := new_file(folder, "bundle")).open("w+b") as file:
            log = ("log", "--parents", "--patch", "--text", "--cc", "--all", "--stdin")
            copy.git(*log, text=pushed, output=file)
            _screen_commits(file, secrets, miss)
        with bundle.open("wb") as file:
            copy.git("bundle", "create", "-", "--all", "--stdin", text=pushed, output=file)
    return Work(refs=refs, bundle=bundle.name)


def _screen_commits(log: IO[bytes], secrets: Secrets, miss: Callable[[str], None]) -> None:
    has_lfs_files = False
    for commit, line in _new_lines(log):
        if secrets.found_in(line):
            raise FatalError(f"commit {commit[:12]} holds one of your keys")
        if _LFS_POINTER.match(line):
            has_lfs_files = True
    if has_lfs_files:
        miss("the content of its commits' Git LFS files")


def _new_lines(log: IO[bytes]) -> Iterator[tuple[str, str]]:
    """Each commit's message and the lines that it adds. The rest of a patch was there before."""
    log.seek(0)
    commit, added, is_in_patch = "", "+", False
    for line in (each.decode(errors="replace") for each in log):
        if line.startswith("commit "):
            _, commit, *parents = line.split()
            added, is_in_patch = "+" * max(len(parents), 1), False  # a merge has a column for each parent
        elif line.startswith("diff "):
            is_in_patch = True
        elif line.startswith(added) or not is_in_patch:
            yield commit, line


def _files_as_a_tree(
    real: Repository, scratch: Path, worktree: Worktree, tip: str, secrets: Secrets, miss: Callable[[str], None]
) -> str:
    """As `git add --all`, which would run git in each submodule, with that one's config."""
    top, known = Path(worktree.path), real.worktrees()
    if top not in known or top.resolve() != top or top.stat().st_uid != real.user.uid:
        raise FatalError(f"{top} is a link, another account's, or no worktree of the project")
    records, head = known[top]
    if head != f"ref: refs/heads/{worktree.branch}" or (records / "MERGE_HEAD").exists():
        miss("the merge, rebase or other branch that its folder is in; its files are saved as they stand")
    # The index knows which files have not changed, and so need no filter.
    with real.user.acting(), open_plain(records / "index") as index:
        with (scratch / "index").open("wb") as file:
            shutil.copyfileobj(index, file)
        os.utime(scratch / "index", ns=(0, os.fstat(index.fileno()).st_mtime_ns))
    options = [f"--git-dir={scratch}", f"--work-tree={top}"]
    if ignore_file := real.git("config", "--type=path", "--default=", "core.excludesFile"):
        options += ["-c", f"core.excludesFile={ignore_file}"]
    files = Repository(real.user, str(top), tuple(options), reads_users_config=False)

    def name_unreadable_folders(warnings: str) -> None:
        for name, cause in _UNREADABLE_FOLDER.findall(warnings):
            miss(f"the folder {name}, which cannot be read ({cause})")

    def listed(command: str, *arguments: str) -> list[str]:
        return files.git(command, "-z", *arguments, warn=name_unreadable_folders).split("\0")[:-1]

    def update_index(entries: Iterable[str], *flags: str) -> None:
        files.git("update-index", "-z", *flags, text="".join(f"{entry}\0" for entry in entries))

    for submodule in (entry.partition("\t")[2] for entry in listed("ls-files", "--stage") if entry[:6] == "160000"):
        miss(f"any work inside the submodule {submodule}")
    names_only = ("--name-only", "--ignore-submodules=all")
    deleted = set(listed("diff-files", *names_only, "--diff-filter=D"))
    changed = set(listed("diff-files", *names_only, "--diff-filter=d"))
    staged = set(listed("diff-index", *names_only, "--diff-filter=d", "--cached", tip, "--")) - deleted
    new = listed("ls-files", "--others", "--exclude-standard")
    installed = tuple({folder for name in new if (folder := findings.installed_folder_of(name))})
    changed.update(name for name in new if not name.startswith(installed))
    left_out = set()
    for name in sorted(changed | staged):
        if reason := _reason_to_leave_out(real, top, name, secrets):
            miss(f"{name}, which {reason}")
            left_out.add(name)
    update_index(deleted | left_out, "--force-remove", "--stdin")
    as_committed = [entry for entry in listed("ls-tree", "-r", tip) if entry.partition("\t")[2] in left_out]
    update_index(as_committed, "--index-info")
    update_index(sorted(changed - left_out), "--add", "--remove", "--replace", "--stdin")
    return files.git("write-tree")


def _reason_to_leave_out(real: Repository, top: Path, name: str, secrets: Secrets) -> str | None:
    if name.endswith("/"):
        return "is an inner repository"
    if secret_files.is_secret(name):
        return "is a file for secrets"
    try:
        return "holds one of your keys" if _is_a_file_with_a_secret(real, top / name, secrets) else None
    except OSError as error:
        return f"cannot be read ({error.strerror})"


def _is_a_file_with_a_secret(real: Repository, path: Path, secrets: Secrets) -> bool:
    with real.user.acting():
        if not stat.S_ISREG(path.lstat().st_mode):
            return False
        with open_plain(path) as file:
            return _holds(file, secrets)


def _holds(file: IO[bytes], secrets: Secrets) -> bool:
    seen = b""
    while more := file.read(2**20):
        seen = seen[-_OVERLAP:] + more
        if secrets.found_in(seen.decode(errors="replace")):
            return True
    return False
