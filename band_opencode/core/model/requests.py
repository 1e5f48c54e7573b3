"""A request is one piece of work for a room. Its origin decides what is owed to the place that it came from."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from band_opencode.core.model.chat import Attachment, Message, Person, without_address
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.history import Account
from band_opencode.core.output.posts import Settle
from band_opencode.core.output.text import code

MAX_REQUEST_CHARS = 200_000


class _Origin:
    """By default nobody is waiting in the room, and the request's row in the history is all that is owed."""

    is_message = False

    @property
    def about(self) -> str:
        """What it names, for people to read."""
        return ""

    def message_to_claim(self, request_id: str) -> str | None:
        return None

    def settlement(self, request_id: str, error: str | None, is_claimed: bool) -> list[Settle]:
        return []


@dataclass(frozen=True, slots=True)
class BandMessage(_Origin):
    """Someone mentioned the agent. Band tracks the delivery under the request's id, so it is claimed and settled."""

    kind: Literal["band_message"] = "band_message"
    is_message = True
    label = "message"

    def message_to_claim(self, request_id: str) -> str | None:
        return request_id

    def settlement(self, request_id: str, error: str | None, is_claimed: bool) -> list[Settle]:
        return [Settle(request_id, error, is_claimed)]


@dataclass(frozen=True, slots=True)
class FromOpenCode(_Origin):
    """A plugin, a background subagent or a person in OpenCode prompted the session. The id is that prompt's."""

    kind: Literal["opencode"] = "opencode"
    label = "OpenCode"


@dataclass(frozen=True, slots=True)
class FromSend(_Origin):
    """`band-opencode send`, on the agent's host."""

    kind: Literal["send"] = "send"
    label = "band-opencode send"


@dataclass(frozen=True, slots=True)
class FromSchedule(_Origin):
    name: str
    wake_ups: int = 0  # how many in a row the model has set to get here; 0 for a person's schedule
    kind: Literal["schedule"] = "schedule"

    @property
    def label(self) -> str:
        return f"{'wake-up' if self.wake_ups else 'schedule'} {self.name}"


@dataclass(frozen=True, slots=True)
class FromWebhook(_Origin):
    name: str
    payload: str  # untrusted
    branch: str | None = None  # by `branch_from`; empty if the payload has none there
    key: str | None = None  # likewise, by `key_from`
    kind: Literal["webhook"] = "webhook"

    @property
    def label(self) -> str:
        return f"webhook {self.name}"

    @property
    def about(self) -> str:
        return ", ".join(code(name) for name in dict.fromkeys([self.branch, self.key]) if name)


@dataclass(frozen=True, slots=True)
class FromForge(_Origin):
    """A labelled issue, or something that has happened to a task's pull request."""

    event: Literal["issue", "checks", "feedback", "conflict"]
    remote: str
    number: int
    url: str
    payload: str = ""  # untrusted
    by: str = ""  # the login of whoever labelled or reviewed
    failing: tuple[str, ...] = ()  # the checks' names
    kind: Literal["forge"] = "forge"

    @property
    def label(self) -> str:
        return f"{'issue' if self.event == 'issue' else 'pull request'} {self.number}"

    @property
    def about(self) -> str:
        return self.url


Origin = Annotated[
    BandMessage | FromOpenCode | FromSend | FromSchedule | FromWebhook | FromForge, Field(discriminator="kind")
]


@dataclass(frozen=True, slots=True)
class Shipping:
    """How the delivery of a request that ships stands, in what has to outlast a hold."""

    is_due: bool = False  # it is a `/ship`, or the model has finished with it
    is_asked: bool = False  # by `/ship`
    title: str = ""  # as typed there
    overruled: tuple[str, ...] = ()  # the keys of findings, by `/ship --anyway`
    held_back: str = ""  # the model's reason
    has_begun_to_push: bool = False
    setbacks: int = 0
    to_mend: str = ""  # the last of them, in words for the model


@dataclass(frozen=True, slots=True)
class Outage:
    """How a request stands whose model's provider has failed."""

    since: float  # moved on by any time in which it could not try
    first: Choices  # that it began with, with the model's name even where OpenCode chose it
    picked: str | None  # the room's `/model` at that time
    reason: str = ""
    failures: dict[str, int] = field(default_factory=dict)  # by model
    try_again_at: dict[str, float] = field(default_factory=dict)  # likewise
    unusable: tuple[str, ...] = ()  # the models that waiting cannot help
    has_waited: bool = False
    worked_s: float = 0.0  # in its earlier turns, which counts towards `turn_timeout_s`


@dataclass(frozen=True, slots=True)
class Request:
    id: str
    origin: Origin
    requester: Person  # who answers for it, and whom the answer mentions
    text: str
    made_at: float  # by Band's clock, which orders the queue
    attachments: tuple[Attachment, ...] = ()
    task: int | None = None  # its number; if it has none, it gets one when its turn begins
    fresh: bool = False  # it gets a new task
    project: str | None = None  # for that task: a name, or empty for the room's own. None follows the open task
    ship: bool = False  # its turn ends by shipping its task
    shipping: Shipping = field(default_factory=Shipping)
    fixes_commit: str | None = None  # the pushed one that fails or conflicts; it is dropped once that is replaced
    prompt_id: str | None = None  # under which it may be in the session already, having been sent as a steer
    stranded_in: str | None = None  # a steer's session, if its turn was held, so that nothing there will run it
    choices: Choices | None = None  # pinned when its turn begins
    outage: Outage | None = None
    account: Account | None = None  # of its earlier turns, if it was held

    @classmethod
    def from_message(cls, message: Message) -> "Request":
        return cls(message.id, BandMessage(), message.sender, message.text, message.sent_at, message.attachments)

    def with_shipping(self, **changes: Any) -> "Request":
        return replace(self, shipping=replace(self.shipping, **changes))

    @property
    def may_be_running(self) -> bool:
        return self.is_foreign or bool(self.prompt_id and not self.stranded_in)

    @property
    def is_foreign(self) -> bool:
        """Its prompt was sent by someone else, so we only follow it."""
        return isinstance(self.origin, FromOpenCode)

    @property
    def only_ships(self) -> bool:
        return self.shipping.is_due

    @property
    def forge_event(self) -> str | None:
        return self.origin.event if isinstance(self.origin, FromForge) else None

    @property
    def is_follow_up(self) -> bool:
        """It comes from what has happened to its task's pushed branch, so no other task will do for it."""
        return self.fixes_commit is not None or self.forge_event == "feedback"

    @property
    def base_branch(self) -> str | None:
        """The remote's branch that its new task must start from."""
        return self.origin.branch if isinstance(self.origin, FromWebhook) and not self.is_follow_up else None

    @property
    def asker(self) -> str:
        """A login on the forge, or else a handle on Band."""
        return (isinstance(self.origin, FromForge) and self.origin.by) or self.requester.label

    @property
    def source(self) -> str:
        """Who or what asked, for people to read."""
        origin = self.origin
        if origin.is_message:
            return f"@{self.requester.label}"
        return f"{origin.label} ({origin.about})" if origin.about else origin.label

    @property
    def body(self) -> str:
        return without_address(self.text)
