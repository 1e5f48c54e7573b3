"""A room's git worktree, and what comes of shipping it."""

from dataclasses import dataclass

from band_opencode.core.model.observations import FileChange


@dataclass(frozen=True, slots=True)
class Worktree:
    """It is stored before it is made, and only a stored path is ever removed."""

    path: str
    branch: str
    directory: str  # where the room works: `path`, or a folder in it
    project: str = ""  # the configured directory that it was made for; empty if an earlier release made it
    base: str = ""  # the branch that it started from; empty if that is not known
    start: str = ""  # the commit
    is_ready: bool = False  # every step of its set-up has succeeded
    title: str = ""  # for a `/ship` without one: the first request that changed files since the last push
    ship_output: str | None = None  # of the `ship_command` that succeeded for this branch


@dataclass(frozen=True, slots=True)
class BranchChanges:
    base: str
    files: list[FileChange]  # without their patches
    patch: str


@dataclass(frozen=True, slots=True)
class Pushed:
    remote: str
    base: str
    commits: int  # since the base
    was_up_to_date: bool
