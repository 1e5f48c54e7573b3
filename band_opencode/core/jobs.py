"""What room commands ask of OpenCode. Each kind of job is an optional capability of a runtime.

A room runs one job at a time. After a restart its command runs again from the top, so a job must be safe to repeat.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.state import Session


@dataclass(frozen=True, slots=True)
class Job:
    session: Session | None


# A command's handler that needs OpenCode is a generator: it yields a job, gets back its result or its Problem, and
# returns the answer for the room.
Steps = Generator[Job, Any, str]


@dataclass(frozen=True, slots=True)
class ReadCatalog(Job):
    """Gives the `Catalog`, read afresh."""


@dataclass(frozen=True, slots=True)
class Choose(Job):
    """Raises `UnknownChoice` for the first choice that OpenCode will not take."""

    choices: Choices


@dataclass(frozen=True, slots=True)
class ReadDiff(Job):
    """Gives a list of `FileChange`, for the turn that began with this prompt."""

    session: Session
    prompt_id: str


@dataclass(frozen=True, slots=True)
class Undo(Job):
    session: Session
    prompt_id: str


@dataclass(frozen=True, slots=True)
class Redo(Job):
    session: Session


@dataclass(frozen=True, slots=True)
class Compact(Job):
    """Gives the `Usage` of the model call."""

    session: Session
    model: str


@dataclass(frozen=True, slots=True)
class ReadProjectCommands(Job):
    """Gives each `ProjectCommand`, by its name in lower case, without the skills that this mode is denied."""

    mode: str | None = None
    timeout_s: float | None = None  # for all of it, a wait for a process included


@dataclass(frozen=True, slots=True)
class LocateSession(Job):
    """Gives its `SessionAddress`."""

    session: Session


@dataclass(frozen=True, slots=True)
class RunProgram(Job):
    """Runs it as OpenCode's user, with no input and outside any session. Gives `Finished`."""

    argv: tuple[str, ...]
    directory: str
    timeout_s: float
    environment: Mapping[str, str] = field(default_factory=dict)
    # It needs the operator's credentials or writes outside the workspace, so it must run nothing that the model wrote.
    is_trusted: bool = False


@dataclass(frozen=True, slots=True)
class Finished:
    exit_code: int  # as a shell gives it: 127 for a program that is not found
    output: str  # stdout and stderr together
    is_cut: bool = False  # the output's beginning was dropped


# `workspaces` does these with git, on any runtime that can run a program.


@dataclass(frozen=True, slots=True)
class GitJob(Job):
    policy: Policy


@dataclass(frozen=True, slots=True)
class PlanWorktree(GitJob):
    """Gives a `Worktree` that does not exist yet, or the one that an earlier release made under `earlier_name`."""

    owner: str  # one word for this agent in this room
    title: str
    number: int  # how many the room has had
    earlier_name: str


@dataclass(frozen=True, slots=True)
class BuildWorktree(GitJob):
    worktree: Worktree


@dataclass(frozen=True, slots=True)
class CheckWorktree(GitJob):
    """Gives whether it still exists."""

    worktree: Worktree


@dataclass(frozen=True, slots=True)
class CheckRepository(GitJob):
    """Raises `Problem` if git cannot work in the room's directory."""


@dataclass(frozen=True, slots=True)
class RemoveWorktree(GitJob):
    """Gives None, or in words the work that is nowhere else and kept it from being removed."""

    worktree: Worktree
    discard: bool = False
    keep_branch: bool = False  # unless it has no commit of its own


@dataclass(frozen=True, slots=True)
class ReadBranchChanges(GitJob):
    """Gives `BranchChanges`."""

    worktree: Worktree | None


@dataclass(frozen=True, slots=True)
class CommitAndPush(GitJob):
    """Gives `Pushed`, or None if the branch has nothing that its base lacks."""

    worktree: Worktree
    request_id: str
    message: str
    author: str  # used only where git knows of none


@dataclass(frozen=True, slots=True)
class RunShipCommand(GitJob):
    """Gives its output. It runs at most once for a request."""

    worktree: Worktree
    request_id: str
    title: str
