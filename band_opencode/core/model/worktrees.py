"""A task's git worktree, and what comes of reopening or removing it."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from hashlib import sha1

from band_opencode.core.model.observations import FileChange


class Folder(StrEnum):
    NEW = "new"  # its first set-up has not finished, so it holds no work
    READY = "ready"
    REMOVED = "removed"  # it can be made again from the branch
    RESTORING = "restoring"  # it is being made again
    MERGED = "merged"  # it went with its branch, which is merged; later work starts the next one from the base
    DELETED = "deleted"  # and so is the branch, which no remote had


@dataclass(frozen=True, slots=True)
class Worktree:
    """It is stored before it is made, and only a stored path is ever removed."""

    path: str
    branch: str
    directory: str  # where the room works: `path`, or a folder in it
    project: str = ""  # the configured directory that it was made for; empty if an earlier release made it
    base: str = ""  # the branch that it started from; empty if that is not known
    start: str = ""  # the commit
    folder: Folder = Folder.NEW
    was_unused: bool = False  # when its folder was removed, so its branch went too, and is made again from `start`
    title: str = ""  # of the changes since the last push; empty if there are none
    summary: str = ""  # likewise
    pushed: tuple[str, ...] = ()  # the commits of its last few pushes, newest first
    merges: int = 0  # how often its branch has been merged, and a new one begun
    is_to_start_over: bool = False  # a schedule's next run goes on from what the remote has, and from nothing else
    has_litter: bool = False  # a check has begun in it, and what that wrote has not been cleared away
    findings: tuple[str, ...] = ()  # the keys of what kept its last commits from being pushed
    ship_output: str | None = None  # of the `ship_command` that succeeded for this branch

    @property
    def is_ready(self) -> bool:
        return self.folder is Folder.READY

    @property
    def is_on_disk(self) -> bool:
        return self.folder not in (Folder.REMOVED, Folder.MERGED, Folder.DELETED)

    @property
    def snapshots_name(self) -> str:
        """Of the folder, under `snapshot/PROJECT` in OpenCode's data, with its record of each step's changes."""
        return sha1(self.path.encode(), usedforsecurity=False).hexdigest()

    @property
    def ship_link(self) -> str | None:
        """The forges' programs end their output with the pull request's address."""
        return last_address_in(self.ship_output or "")

    def branch_after(self, merges: int) -> str:
        first = re.sub(r"\.part\d+$", "", self.branch)  # no title gives a dot
        return f"{first}.part{merges + 1}" if merges else first

    def on_its_next_branch(self) -> "Worktree":
        merges = self.merges + 1
        return replace(self, branch=self.branch_after(merges), merges=merges, pushed=(), ship_output=None)


def last_address_in(output: str) -> str | None:
    addresses: list[str] = re.findall(r"https?://[^\s@]+(?!\S)", output)
    return addresses[-1] if addresses else None


@dataclass(frozen=True, slots=True)
class BranchChanges:
    base: str
    files: list[FileChange]  # without their patches
    patch: str


@dataclass(frozen=True, slots=True)
class Removed:
    worktree: Worktree  # as it now stands
    has_unpushed_work: bool = False  # on its local branch


@dataclass(frozen=True, slots=True)
class Kept:
    reason: str  # it follows "because"
    is_for_its_work: bool = True


@dataclass(frozen=True, slots=True)
class Reopened:
    exists: bool
    news: str = ""  # of what others have pushed to the branch
    next_branch: str | None = None  # it is on this one now, because its own has been merged or given up
    has_unpushed_work: bool = False
