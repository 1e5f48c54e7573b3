"""Everything that a room asks to have done. Its state is committed before any of it starts."""

from dataclasses import dataclass

from band_opencode.core.asks.types import Answer
from band_opencode.core.jobs import Job
from band_opencode.core.model.chat import Attachment, Person
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.shipping import PullRecord
from band_opencode.core.model.usage import Usage
from band_opencode.core.output.posts import Item
from band_opencode.core.state import Outcome, Session

# Written to the journal, in the same transaction as the state


@dataclass(frozen=True, slots=True)
class Post:
    room_id: str
    item: Item


@dataclass(frozen=True, slots=True)
class Remember:
    request_id: str


@dataclass(frozen=True, slots=True)
class Forget:
    request_id: str


@dataclass(frozen=True, slots=True)
class RememberSubmission:
    request_id: str


@dataclass(frozen=True, slots=True)
class Finished:
    entry: HistoryEntry


@dataclass(frozen=True, slots=True)
class PullRequestChanged:
    """For the history of the requests that shipped to it."""

    branch: str
    url: str | None
    state: PullRecord


@dataclass(frozen=True, slots=True)
class Spent:
    usage: Usage


# Calls for a turn. The claim runs beside the others, which run one at a time.


@dataclass(frozen=True, slots=True)
class Claim:
    """Take the message on Band. Without one, only learn who is in the room and whether the agent may work there."""

    turn: int
    message_id: str | None


@dataclass(frozen=True, slots=True)
class Recall:
    turn: int


@dataclass(frozen=True, slots=True)
class TurnJob:
    """A job that prepares the turn, or is a step of its delivery."""

    turn: int
    job: Job


@dataclass(frozen=True, slots=True)
class Prepare:
    turn: int
    session: Session | None
    choices: Choices


@dataclass(frozen=True, slots=True)
class Prompt:
    id: str
    system: str
    text: str
    choices: Choices
    attachments: tuple[Attachment, ...] = ()
    without_media: bool = False

    def media_taken(self, catalog: Catalog | None) -> tuple[str, ...]:
        """The kinds of file that may go to its model as they are."""
        model = catalog.model_for(self.choices) if catalog else None
        return model.media if model and not self.without_media else ()


@dataclass(frozen=True, slots=True)
class Send:
    turn: int
    session: Session
    prompt: Prompt


@dataclass(frozen=True, slots=True)
class Reconcile:
    """Steer, give the answers and abort, as asked, then read where the prompt stands."""

    turn: int
    session: Session
    prompt_id: str
    answers: tuple[Answer, ...] = ()
    abort: bool = False
    steer: Prompt | None = None
    steer_ids: tuple[str, ...] = ()  # of those that the model is not known to have read


@dataclass(frozen=True, slots=True)
class WakeForgeOutbox:
    pass


# For logs and metrics


@dataclass(frozen=True, slots=True)
class Audit:
    who: Person | None  # None for the bridge itself
    what: str
    decision: str
    rule: str
    ask_kind: str | None = None


@dataclass(frozen=True, slots=True)
class TurnEnded:
    request_id: str
    outcome: Outcome
    duration_s: float
    error: str | None


Call = Recall | TurnJob | Prepare | Send | Reconcile
Record = Post | Remember | Forget | RememberSubmission | Finished | PullRequestChanged | Spent
Effect = Record | Claim | Call | Job | WakeForgeOutbox | Audit | TurnEnded


def must_wait_for_the_disk(work: Call | Job) -> bool:
    """Whether it changes OpenCode in a way that a power cut could make the bridge forget."""
    if isinstance(work, Reconcile):
        return bool(work.answers or work.abort or work.steer)
    return isinstance(work, Send | TurnJob | Job)
