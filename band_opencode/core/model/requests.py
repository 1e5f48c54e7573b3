"""A request is one piece of work for a room. Its origin decides what is owed to the place that it came from."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from band_opencode.core.model.chat import Attachment, Message, Person, without_address
from band_opencode.core.model.choices import Choices
from band_opencode.core.output.posts import Settle


@dataclass(frozen=True, slots=True)
class BandMessage:
    """Someone mentioned the agent. Band tracks the delivery under the request's id."""

    kind: Literal["band_message"] = "band_message"
    is_message: ClassVar[bool] = True  # so it has to be claimed, and its sender is in the room to see a failure

    def settlement(self, request_id: str, error: str | None, is_claimed: bool) -> list[Settle]:
        return [Settle(request_id, error, is_claimed)]


@dataclass(frozen=True, slots=True)
class FromOpenCode:
    """A plugin, a background subagent or a person in OpenCode prompted the session. The id is that prompt's."""

    kind: Literal["opencode"] = "opencode"
    is_message: ClassVar[bool] = False

    def settlement(self, request_id: str, error: str | None, is_claimed: bool) -> list[Settle]:
        return []


Origin = Annotated[BandMessage | FromOpenCode, Field(discriminator="kind")]


@dataclass(frozen=True, slots=True)
class Request:
    id: str
    origin: Origin
    requester: Person  # who answers for it, and whom the answer mentions
    text: str
    made_at: float  # by Band's clock, which orders the queue
    attachments: tuple[Attachment, ...] = ()
    choices: Choices | None = None  # pinned when its turn begins

    @classmethod
    def from_message(cls, message: Message) -> "Request":
        return cls(message.id, BandMessage(), message.sender, message.text, message.sent_at, message.attachments)

    @property
    def is_foreign(self) -> bool:
        """Its prompt was sent by someone else, so we only follow it."""
        return isinstance(self.origin, FromOpenCode)

    @property
    def body(self) -> str:
        return without_address(self.text)
