"""The parts of the home folder where package managers keep their downloads. Each room has its own, and they last."""

from collections.abc import Sequence
from pathlib import Path

from band_opencode.confine.mounts import Mount

_IN_HOME = """
.bun/install/cache .cache .cargo/git .cargo/registry .gradle .ivy2 .local/share/pnpm/store .local/share/uv .m2 .npm
.nuget/packages .yarn/berry go/pkg
"""


def mounts(home: Path, kept_in: Path) -> list[Mount]:
    """They are side by side in `kept_in`, so that no command can replace one with a link."""
    return [Mount("write", home / name, kept_in / name.strip(".").replace("/", "-")) for name in _IN_HOME.split()]


def prepare(ordered: Sequence[Mount], kept_in: Path) -> None:
    """A toolchain may be mounted inside a cache. Bubblewrap would follow a link that a command had left in its way."""
    folders = {mount.path: mount.source for mount in ordered if mount.source and mount.source.is_relative_to(kept_in)}
    for mount in ordered:
        if above := folders.get(mount.path.parent):
            place = above / mount.path.name
            if place.is_symlink() or (place.is_file() and not mount.path.is_file()):
                place.unlink()
        if mount.path in folders:
            folders[mount.path].mkdir(parents=True, exist_ok=True)
