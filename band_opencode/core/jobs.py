"""What a room's commands and turns ask of OpenCode, git and the forge. A runtime need not support every job.

A room runs one job at a time. After a restart its command runs again from the top, so a job must be safe to repeat.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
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
    """Gives `Undone`. Where it cannot tell whose a change is, it raises `Problem`, unless `scope` says what to do."""

    session: Session
    prompt_id: str
    scope: Literal["safe", "all"] | None = None  # leave such files, or take them back too


@dataclass(frozen=True, slots=True)
class Undone:
    reverted: Sequence[FileChange] = ()
    left: Sequence[str] = ()  # other files that changed during the turn
    commit: str | None = None  # it has the reverted files as they were


@dataclass(frozen=True, slots=True)
class Redo(Job):
    session: Session
    prompt_id: str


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
class ForgetWorktree(Job):
    """It has been removed, so OpenCode is to keep nothing for it but its sessions."""

    worktree: Worktree


@dataclass(frozen=True, slots=True)
class LocateSession(Job):
    """Gives its `SessionAddress`."""

    session: Session


@dataclass(frozen=True, slots=True)
class SessionAddress:
    """Where OpenCode's own terminal finds a session."""

    url: str
    directory: str
    session_id: str
    username: str
    password: str | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class RunProgram(Job):
    """Runs it as OpenCode's user, with no input and outside any session. Gives `Finished`."""

    argv: tuple[str, ...]
    directory: str
    timeout_s: float
    environment: Mapping[str, str] = field(default_factory=dict)
    # It needs the operator's credentials or writes outside the room, so it must run nothing that the model wrote.
    is_trusted: bool = False


@dataclass(frozen=True, slots=True)
class Finished:
    exit_code: int  # as a shell gives it: 127 for a program that is not found
    output: str  # stdout and stderr together
    is_cut: bool = False  # the output's beginning was dropped


@dataclass(frozen=True, slots=True)
class ReadFailingLogs(Job):
    """Gives `FailingLogs`, from the forge."""

    remote: "ReadRemoteAddress"
    commit: str
    names: tuple[str, ...]  # of the checks; none means all that have failed
    base: str | None = None  # a branch to compare with


@dataclass(frozen=True, slots=True)
class FailingLogs:
    text: str
    is_as_on_the_base: bool = False  # something has failed, and the base fails all of that too


# `git` does these with git, on any runtime that can run a program.


@dataclass(frozen=True, slots=True)
class GitJob(Job):
    policy: Policy


@dataclass(frozen=True, slots=True)
class PlanWorktree(GitJob):
    """Gives a `Worktree` that does not exist yet."""

    owner: str  # one word for this agent in this room
    title: str
    number: int  # how many the room has had
    unfinished: Worktree | None = None  # one that keeps its names, and gets the newest base
    base_branch: str | None = None  # on the remote, in place of `worktree_base`
    payload: str = ""  # if it names an earlier commit of that branch and not the newest, this raises `Outdated`


@dataclass(frozen=True, slots=True)
class BuildWorktree(GitJob):
    """From the base if it is new, and otherwise from its branch. Gives any trouble that it went on past."""

    worktree: Worktree


@dataclass(frozen=True, slots=True)
class ReopenWorktree(GitJob):
    """Fetches its base and its branch, and acts on what has happened to that. Gives `Reopened`."""

    worktree: Worktree
    author: str
    finished_commit: str = ""  # the forge has merged or closed the branch there, so only later work goes on
    looks_for_unpushed_work: bool = False


@dataclass(frozen=True, slots=True)
class ReadCheckedOut(GitJob):
    """Gives the name of the branch that is checked out there, or None."""

    worktree: Worktree
    timeout_s: float


@dataclass(frozen=True, slots=True)
class ReadRemoteAddress(GitJob):
    """Gives that of the remote to which work from this base is pushed."""

    base: str


@dataclass(frozen=True, slots=True)
class CheckRepository(GitJob):
    """Raises `Problem` if git cannot work in the room's directory."""


@dataclass(frozen=True, slots=True)
class RemoveWorktree(GitJob):
    """Gives `Removed` or `Kept`."""

    worktree: Worktree
    # What becomes of work that is nowhere else. With "commit" the branch stays, unless it has no commit of its own.
    open_work: Literal["refuse", "discard", "commit"]
    author: str = ""
    merged_commits: tuple[str, ...] = ()  # their work is safe, though a squash leaves them on no branch


@dataclass(frozen=True, slots=True)
class ReadBranchChanges(GitJob):
    """Gives `BranchChanges`."""

    worktree: Worktree | None


# The steps of a delivery. Any but the last three may give a `Setback`.


@dataclass(frozen=True, slots=True)
class DeliveryJob(GitJob):
    worktree: Worktree


@dataclass(frozen=True, slots=True)
class Commit(DeliveryJob):
    """Gives the `Shipment`, which the later steps take and give back."""

    attempt: str  # it commits once for this
    message: str
    author: str  # used only where git knows of none
    squash: bool = False  # every unpushed commit goes into the new one, so that what was removed is in none
    is_after_a_setback: bool = False


@dataclass(frozen=True, slots=True)
class CatchUp(DeliveryJob):
    """Merges in what others have pushed to the branch, and to its base."""

    shipment: Shipment
    attempt: str
    author: str


@dataclass(frozen=True, slots=True)
class Search(DeliveryJob):
    """Looks through the unpushed commits for what must not be pushed."""

    shipment: Shipment
    overruled: tuple[str, ...]
    secrets: Secrets = field(repr=False)


@dataclass(frozen=True, slots=True)
class RunCheck(DeliveryJob):
    """`check_command`, and the project's pre-push hook."""

    shipment: Shipment
    attempt: str


@dataclass(frozen=True, slots=True)
class Sign(DeliveryJob):
    """Signs the unpushed commits where git is set to, and takes mentions out of their messages."""

    shipment: Shipment
    handles: tuple[str, ...] = ()  # these lose their @


@dataclass(frozen=True, slots=True)
class Push(DeliveryJob):
    shipment: Shipment


@dataclass(frozen=True, slots=True)
class RunShipCommand(DeliveryJob):
    """Gives its output. It runs at most once for a request."""

    shipment: Shipment
    request_id: str
    title: str
    summary: str
