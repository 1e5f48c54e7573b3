"""A request is one piece of work for a room. Its origin decides what is owed to the place that it came from."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from band_opencode.core.model.chat import Attachment, Message, Person, without_address
from band_opencode.core.output.posts import Settle


@dataclass(frozen=True, slots=True)
class BandMessage:
    """Someone mentioned the agent. Band tracks the delivery under the request's id."""

    kind: Literal["band_message"] = "band_message"
    needs_claim: ClassVar[bool] = True

    def settlement(self, request_id: str, error: str | None, is_claimed: bool) -> list[Settle]:
        return [Settle(request_id, error, is_claimed)]


Origin = BandMessage


@dataclass(frozen=True, slots=True)
class Request:
    id: str
    origin: Origin
    requester: Person  # who answers for it, and whom the answer mentions
    text: str
    made_at: float
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def from_message(cls, message: Message) -> "Request":
        return cls(message.id, BandMessage(), message.sender, message.text, message.sent_at, message.attachments)

    @property
    def body(self) -> str:
        return without_address(self.text)
