"""The mounts that make up a sandbox's file system, and their order."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, slots=True)
class Mount:
    kind: Literal["read", "write", "scratch"]  # scratch is an empty folder in memory
    path: Path
    source: Path | None = None  # if it is not the host's file at `path`

    def arguments(self) -> tuple[str, ...]:
        """For one that shows the host's files."""
        return "--bind" if self.kind == "write" else "--ro-bind", str(self.source or self.path), str(self.path)


def readable(paths: Iterable[Path]) -> list[Mount]:
    """Those that exist."""
    return [Mount("read", path) for path in paths if path.exists()]


def covering(path: Path, mounts: Iterable[Mount]) -> Mount | None:
    """The mount that decides what is at a path: the deepest, and of equals the last."""
    above = [mount for mount in mounts if path.is_relative_to(mount.path)]
    return max(reversed(above), key=lambda mount: len(mount.path.parts), default=None)


def arranged(mounts: Iterable[Mount]) -> tuple[Mount, ...]:
    """Parents first. Of two at one path, the later counts.

    A writable folder above a mount becomes a mount too. Otherwise it could be renamed, and its place taken.
    """
    by_path: dict[Path, Mount] = {}
    for mount in sorted(mounts, key=lambda mount: len(mount.path.parts)):
        above = next((by_path[folder] for folder in mount.path.parents if folder in by_path), None)
        if above and above.kind != "read":
            for folder in reversed(mount.path.relative_to(above.path).parents[:-1]):
                source = above.source / folder if above.source else None
                by_path[above.path / folder] = Mount(above.kind, above.path / folder, source)
        by_path[mount.path] = mount
    return tuple(by_path.values())
