"""Puts a task's commits and uncommitted files in a git bundle.

Git meets the model's files only through a scratch repository, which borrows the real one's objects and has no config.
So no filter or hook can run, and nothing is written to the real one.
"""

import os
import re
import shutil
from collections.abc import Callable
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
_LFS_POINTER = re.compile(r"^\+oid sha256:[0-9a-f]{64}$", re.MULTILINE)  # in a patch
_OVERLAP = 2**13  # more than a secret's length


def save(real: Repository, worktree: Worktree, folder: Path, secrets: Secrets, miss: Callable[[str], None]) -> Work:
    branch, git_folder = f"refs/heads/{worktree.branch}", real.git_folder()
    refs = real.refs(branch, f"{branch}.unpushed-*", f"refs/remotes/*/{worktree.branch}")
    # Any branch but the remote's default one may be gone by the time of a restore, so its commits go in too.
    lasting = real.refs("refs/remotes/*/HEAD") or real.refs("refs/remotes/*/main", "refs/remotes/*/master")
    pushed = "".join(f"^{commit}\n" for commit in lasting.values())
    with real.scratch() as scratch:
        copy = Repository(real.user, str(scratch), _AUTHOR, reads_users_config=False)
        copy.git("init", "--bare", "--template=", f"--object-format={real.git('rev-parse', '--show-object-format')}")
        with real.user.acting():
            (scratch / "objects/info/alternates").write_bytes(bytes(git_folder / "objects"))
            for name in ("info", "shallow"):
                (scratch / name).symlink_to(git_folder / name)
        if worktree.is_ready:
            try:
                tree = _files_as_a_tree(real, scratch, worktree, secrets, miss)
                if tree != copy.git("rev-parse", f"{refs[branch]}^{{tree}}"):
                    refs[branch] = copy.git("commit-tree", "-p", refs[branch], "-m", OPEN_WORK_SUBJECT, tree)
            except (FatalError, OSError, KeyError) as error:
                miss(f"its uncommitted files ({error})")
        copy.git("update-ref", "--stdin", text="".join(f"create {ref} {commit}\n" for ref, commit in refs.items()))
        if not copy.git("rev-list", "-1", "--all", "--stdin", text=pushed):
            return Work(refs=refs)
        with (bundle := new_file(folder, "bundle")).open("w+b") as file:
            copy.git("log", "--patch", "--text", "--cc", "--all", "--stdin", text=pushed, output=file)
            if _holds(file, secrets.found_in):
                raise FatalError("a commit holds one of your keys")
            if _holds(file, _LFS_POINTER.search):
                miss("the content of its commits' Git LFS files")
        with bundle.open("wb") as file:
            copy.git("bundle", "create", "-", "--all", "--stdin", text=pushed, output=file)
    return Work(refs=refs, bundle=bundle.name)


def _files_as_a_tree(
    real: Repository, scratch: Path, worktree: Worktree, secrets: Secrets, miss: Callable[[str], None]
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

    def listed(command: str, *arguments: str) -> list[str]:
        return files.git(command, "-z", *arguments).split("\0")[:-1]

    for submodule in (entry.partition("\t")[2] for entry in listed("ls-files", "--stage") if entry[:6] == "160000"):
        miss(f"any work inside the submodule {submodule}")
    changes = ("diff-files", "--name-only", "--ignore-submodules=all")
    deleted, new = listed(*changes, "--diff-filter=D"), listed("ls-files", "--others", "--exclude-standard")
    installed = tuple({folder for name in new if (folder := findings.installed_folder_of(name))})
    kept = []
    for name in [*listed(*changes, "--diff-filter=d"), *(name for name in new if not name.startswith(installed))]:
        if name.endswith("/"):
            miss(f"the inner repository {name}")
        elif secret_files.is_secret(name):
            miss(f"{name}, which is a file for secrets")
        elif _is_a_file_with_a_secret(real, top / name, secrets):
            miss(f"{name}, which holds one of your keys")
        else:
            kept.append(name)
    for flags, names in ((["--force-remove"], deleted), (["--add", "--remove", "--replace"], kept)):
        files.git("update-index", *flags, "-z", "--stdin", text="".join(f"{name}\0" for name in names))
    return files.git("write-tree")


def _is_a_file_with_a_secret(real: Repository, path: Path, secrets: Secrets) -> bool:
    with real.user.acting():
        if path.is_symlink() or not path.is_file():
            return False
        with open_plain(path) as file:
            return _holds(file, secrets.found_in)


def _holds(file: IO[bytes], search: Callable[[str], object]) -> bool:
    file.seek(0)
    seen = b""
    while more := file.read(2**20):
        seen = seen[-_OVERLAP:] + more
        if search(seen.decode(errors="replace")):
            return True
    return False
