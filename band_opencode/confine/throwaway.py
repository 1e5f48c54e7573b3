"""Lets `worktree_setup` install git hooks, as Husky and pre-commit do, in copies that git outside never reads."""

import shutil
from pathlib import Path

from band_opencode.confine.mounts import Mount, readable
from band_opencode.confine.work_folder import WorkFolder

_COPIED = ("HEAD", "info", "packed-refs", "shallow")
_MOUNTED = ("lfs", "logs", "objects", "refs", "reftable")


def instead_of_protected(mounts: list[Mount], work_folder: WorkFolder, copies: Path) -> list[Mount]:
    """Git replaces its config by a rename, so the whole shared folder is a copy, with its large parts mounted in it."""
    shared, hooks = work_folder.shared_git, work_folder.hooks
    assert shared
    (copies / "git/hooks").mkdir(parents=True)
    without_logins = next((mount.source for mount in mounts if mount.path == shared / "config"), None)
    shutil.copyfile(without_logins or shared / "config", copies / "git/config")
    for name in _COPIED:
        if (shared / name).exists():
            _copy(shared / name, copies / "git" / name)
    replaced = [Mount("write", shared, copies / "git")]
    if hooks and hooks.is_dir():
        _copy(hooks, copies / "hooks")
        replaced.append(Mount("write", hooks, copies / "hooks"))
    # The mounts that were there come later, so what was writable stays so.
    kept = (mount for mount in mounts if mount.path != shared / "config")
    return [*readable(shared / name for name in _MOUNTED), *kept, *replaced]


def _copy(source: Path, copy: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, copy, symlinks=True)
    else:
        shutil.copy(source, copy, follow_symlinks=False)
