"""Everything that can happen to a room. A call's result carries its turn's number, so a late one is ignored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from band_opencode.core.jobs import Job
from band_opencode.core.model.chat import Attachment, Message, Person
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.following import ForgePost
from band_opencode.core.model.forge import CiCheck, Feedback, Issue, PullRequest
from band_opencode.core.model.observations import Activity, Observation
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Origin
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.core.model.worktrees import Removed
from band_opencode.core.state import Session


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed."""


@dataclass(frozen=True, slots=True)
class ClockJumped:
    by_s: float


# From Band


@dataclass(frozen=True, slots=True)
class Received:
    """Whoever tells it has checked that the agent has not taken this message in before."""

    message: Message


@dataclass(frozen=True, slots=True)
class RosterRead:
    people: tuple[Person, ...]


@dataclass(frozen=True, slots=True)
class Control:
    """Band's signals, and what its answers show: whether the agent is in the room, and whether it takes more rows."""

    mode: Literal["interrupt", "stop", "play", "removed", "added", "full", "not_full"]


@dataclass(frozen=True, slots=True)
class Claimed:
    turn: int
    result: Literal["ours", "stopped", "gone", "refused"] = "ours"
    attachments: tuple[Attachment, ...] = ()  # a push may not have listed them
    refusal: str = ""


@dataclass(frozen=True, slots=True)
class Recalled:
    turn: int
    history: tuple[Message, ...]
    session_id: str | None  # the last one that the room's events name


# From the operator


@dataclass(frozen=True, slots=True)
class Submitted:
    """By `send` or a webhook. Whoever tells it has checked that the id is new, and that the queue has room."""

    id: str
    origin: Origin
    text: str
    fresh: bool = False
    ship: bool = False


@dataclass(frozen=True, slots=True)
class TurnedAway:
    """A webhook's delivery for which there was no room."""

    submitted: Submitted
    reason: str
    is_lost: bool  # its sender will not send it again


@dataclass(frozen=True, slots=True)
class SchedulesConfigured:
    by_name: Mapping[str, ScheduledWork]  # all that the config has for this room


@dataclass(frozen=True, slots=True)
class WorktreePruned:
    removed: Removed


# From the forge


@dataclass(frozen=True, slots=True)
class PullRequestRead:
    url: str  # as the room has it
    pull: PullRequest
    checks: tuple[CiCheck, ...] = ()
    base_checks: tuple[CiCheck, ...] = ()  # read only if one of its own has failed
    feedback: tuple[Feedback, ...] = ()  # what is meant for the agent, by people who can write
    ignored_ids: tuple[str, ...] = ()  # of what is meant for it, by people who cannot


@dataclass(frozen=True, slots=True)
class PostedToForge:
    post: ForgePost
    pull: PullRequest | None = None  # for a publication
    refusal: str = ""  # it will not be tried again


@dataclass(frozen=True, slots=True)
class ForgeTrouble:
    text: str | None  # None once it is over


@dataclass(frozen=True, slots=True)
class IssueLabelled:
    """By someone who can write. Whoever tells it has checked that the id is new, and that the queue has room."""

    id: str
    remote: str
    issue: Issue
    by: str
    is_by_a_writer: bool
    may_be_edited: bool = False  # since the label


@dataclass(frozen=True, slots=True)
class IssueWithdrawn:
    url: str
    why: str | None  # it follows "because"; None if the issue has been reopened


# From the runtime


@dataclass(frozen=True, slots=True)
class Prepared:
    turn: int
    session: Session
    prompt_id: str
    choices: Choices


@dataclass(frozen=True, slots=True)
class TurnJobDone:
    turn: int
    job: Job
    result: Any


@dataclass(frozen=True, slots=True)
class Sent:
    turn: int


@dataclass(frozen=True, slots=True)
class Observed:
    turn: int
    observation: Observation


@dataclass(frozen=True, slots=True)
class CallFailed:
    turn: int
    problem: Problem


@dataclass(frozen=True, slots=True)
class JobDone:
    result: Any  # a Problem if it failed


@dataclass(frozen=True, slots=True)
class Hint:
    """Something may have changed in OpenCode: worth observing, and proof of nothing."""


@dataclass(frozen=True, slots=True)
class Progressed:
    prompt_id: str
    activity: Activity


@dataclass(frozen=True, slots=True)
class ForeignPrompt:
    """The room's session was given a prompt that is not ours, and is no part of our turn. It may come twice."""

    session_id: str
    id: str  # `observe` takes it like one of our own
    text: str


@dataclass(frozen=True, slots=True)
class FilesDisabled:
    """A confined model left these, which git or OpenCode would have run outside its sandbox."""

    paths: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class HostRefused:
    """A confined command or web tool asked for a host that the room may not reach."""

    host: str
    private_address: str | None = None  # if the host is listed, and leads to this, which is not


# From the model, through our tools


@dataclass(frozen=True, slots=True)
class ToolMessage:
    turn: int
    room_id: str
    text: str
    to: tuple[str, ...]
    attachment_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolRefused:
    """Band would not post it, so it was no reply."""

    turn: int
    message: ToolMessage


@dataclass(frozen=True, slots=True)
class ToolEvent:
    turn: int
    room_id: str
    type: str
    text: str
    metadata: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ToolEffect:
    turn: int
    effect: Literal["declined", "acted"]
    created_room_id: str | None = None


@dataclass(frozen=True, slots=True)
class ToolWakeUp:
    turn: int
    delay_s: float
    note: str


@dataclass(frozen=True, slots=True)
class ToolDescription:
    turn: int
    title: str
    summary: str
    held_back: str  # the reason, or empty


@dataclass(frozen=True, slots=True)
class Crashed:
    """The rules raised on an event, and the room was put back as it was before it."""

    cause: "Event"


CallResult = Recalled | TurnJobDone | Prepared | Sent | Observed | CallFailed
ToolAction = ToolMessage | ToolRefused | ToolEvent | ToolEffect
FromBand = Received | RosterRead | Control | Claimed
FromOperator = Submitted | TurnedAway | SchedulesConfigured | WorktreePruned
ForgeNews = PullRequestRead | PostedToForge | ForgeTrouble | IssueLabelled | IssueWithdrawn
FromRuntime = Hint | Progressed | ForeignPrompt | FilesDisabled | HostRefused
Event = (
    Tick
    | ClockJumped
    | FromBand
    | FromOperator
    | ForgeNews
    | CallResult
    | JobDone
    | FromRuntime
    | ToolAction
    | ToolWakeUp
    | ToolDescription
    | Crashed
)
