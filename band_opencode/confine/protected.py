"""The files in a work folder that git or OpenCode would run outside the sandbox.

Those that exist are mounted read-only. The likeliest of those that do not get a placeholder, so that they can be. Any
other that the model makes, as in a repository inside the work folder, is renamed when its work ends.
"""

import errno
import fcntl
import json
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

OPENCODE_NAMES = (".opencode", "opencode.json", "opencode.jsonc")
GIT_NAMES = ("config", "config.worktree", "hooks", "commondir", "gitdir", "worktrees")
DISABLED = ".disabled"
MAX_DEPTH = 200

Placeholders = Mapping[Path, str | None]  # a file's text, or None for an empty folder, which git does not see


@dataclass(frozen=True, slots=True)
class Baseline:
    """The protected files from before the model's work. It is saved, so that a sweep can follow a kill."""

    roots: dict[Path, bool]  # the writable folders, and whether each is a part of git's own files
    known: dict[Path, str]  # with its target, if it is a symbolic link

    @classmethod
    def take(cls, roots: dict[Path, bool]) -> "Baseline":
        return cls(roots, {path: target for path, target, _ in _find(roots)})

    @classmethod
    def load(cls, record: Path) -> "Baseline":
        roots, known = json.loads(record.read_text())
        return cls({Path(path): roots[path] for path in roots}, {Path(path): known[path] for path in known})

    def save(self, record: Path) -> None:
        tables = [{str(path): value for path, value in table.items()} for table in (self.roots, self.known)]
        with (draft := record.with_suffix(".new")).open("w") as file:
            json.dump(tables, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(record)

    def sweep(self) -> list[Path]:
        """Renames the protected files that are new, and returns their paths."""
        swept = []
        for path, target, folder in _find(self.roots):
            if self.known.get(path) != target:
                _disable(path.name, folder)
                swept.append(path)
        return swept


@contextmanager
def in_place(placeholders: Placeholders, folder: Path) -> Iterator[None]:
    """Rooms can share a folder, so each holds a lock on it, and the last one removes them."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        for path, text in placeholders.items():
            if os.path.lexists(path):
                continue
            if text is None:
                path.mkdir(parents=True, exist_ok=True)
            else:
                path.write_text(text)
        yield
    finally:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path, text in reversed(list(placeholders.items())):
                _remove_if_unused(path, text)
        os.close(lock)


def _remove_if_unused(path: Path, text: str | None) -> None:
    with suppress(OSError):
        if text is None:
            path.rmdir()
        elif path.read_bytes() == text.encode():
            path.unlink()


def _find(roots: Mapping[Path, bool]) -> Iterator[tuple[Path, str, int]]:
    """Each protected path, its target if it is a link, and a descriptor of its folder."""
    for root, is_in_git in roots.items():
        yield from _find_in(root, is_in_git, None)


def _find_in(path: Path, is_in_git: bool, parent: int | None) -> Iterator[tuple[Path, str, int]]:
    """It goes by descriptors and follows no link, because a running command may be changing the tree."""
    if len(path.parts) > MAX_DEPTH:
        raise OSError(errno.ELOOP, f"It has folders more than {MAX_DEPTH} deep", str(path))
    if (folder := _open(path.name if parent else str(path), parent)) is None:
        return
    try:
        entries = {entry.name: entry for entry in os.scandir(folder)}
        is_git_folder = "HEAD" in entries and ("refs" in entries or "commondir" in entries)
        is_in_git = is_in_git or is_git_folder or path.name == ".git"
        for name, entry in entries.items():
            is_folder, is_link = entry.is_dir(follow_symlinks=False), entry.is_symlink()
            if (
                name in OPENCODE_NAMES
                or (name == ".git" and not is_folder)
                or (name in GIT_NAMES and (is_git_folder or path.name == ".git"))
                or (is_link and is_in_git and DISABLED not in name)  # git would write through it
            ):
                yield path / name, os.readlink(name, dir_fd=folder) if is_link else "", folder
            elif is_folder:
                yield from _find_in(path / name, is_in_git, folder)
    finally:
        os.close(folder)


def _open(name: str, parent: int | None) -> int | None:
    """None if it has gone, or belongs to someone else. One of our own is made readable, or it could hide files."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            if not os.access(itself := f"/proc/self/fd/{handle}", os.R_OK | os.X_OK):
                _allow(Path(itself), stat.S_IRUSR | stat.S_IXUSR)
            return os.open(itself, os.O_RDONLY)
        finally:
            os.close(handle)
    return None


def _disable(name: str, folder: int) -> None:
    with suppress(PermissionError):
        _allow(Path(f"/proc/self/fd/{folder}"), stat.S_IWUSR)
    taken = set(os.listdir(folder))
    candidates = (f"{name}{DISABLED}{number or ''}" for number in count())
    with suppress(FileNotFoundError):
        os.rename(name, next(new for new in candidates if new not in taken), src_dir_fd=folder, dst_dir_fd=folder)


def _allow(folder: Path, rights: int) -> None:
    folder.chmod(folder.stat().st_mode | rights)
