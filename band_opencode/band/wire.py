"""Band's JSON, checked once and turned into our own types. Unknown fields are ignored."""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

import structlog
from pydantic import BaseModel, Field, OnErrorOmit, ValidationError

from band_opencode.core.model.chat import Attachment, Identity, Message, Person

log = structlog.get_logger()


Id = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True, slots=True)
class Delivery:
    message: Message
    failed: bool


@dataclass(frozen=True, slots=True)
class Row:
    """A message or an event in a room's history."""

    id: str
    type: str
    content: str
    sender: Person
    sent_at: float
    metadata: dict[str, Any]
    attachments: tuple[Attachment, ...] = ()

    def to_message(self) -> Message:
        return Message(self.id, self.sender, self.content, self.sent_at, self.attachments)

    def status_for(self, agent_id: str) -> str | None:
        match self.metadata.get("delivery_status"):
            case dict(statuses) if isinstance(entry := statuses.get(agent_id), dict):
                return entry.get("status")
        return None

    def is_work_for(self, agent_id: str) -> bool:
        return self.type == "text" and self.sender.id != agent_id and self.status_for(agent_id) != "processed"

    def mentions(self, agent_id: str) -> bool:
        """A `reference` names someone without waking them."""
        mentions = self.metadata.get("mentions")
        if not isinstance(mentions, list):
            return f"@[[{agent_id}]]" in self.content
        return any(
            isinstance(mention, dict) and mention.get("id") == agent_id and mention.get("kind") != "reference"
            for mention in mentions
        )


@dataclass(frozen=True, slots=True)
class ContextPage:
    rows: list[Row]
    next_cursor: str | None


class Record(BaseModel):
    id: Id


class Participant(Record):
    type: str = "Agent"
    name: str | None = None
    handle: str | None = None

    def to_person(self) -> Person:
        return Person(self.id, self.name or "", self.handle or None, _is_agent(self.type))


class Me(Participant):
    owner_uuid: Id
    feature_flags: dict[str, Any] | None = None

    def to_identity(self) -> Identity:
        flags = self.feature_flags or {}
        has_files, has_tasks = flags.get("ff_file_transfer") is True, flags.get("ff_room_tasks") is True
        return Identity(self.to_person(), self.owner_uuid, has_files, has_tasks)


class File(Record):
    name: str | None = None
    content_type: str | None = None
    size: int | None = Field(None, alias="bytes")

    def to_attachment(self) -> Attachment:
        content_type = self.content_type or "application/octet-stream"
        return Attachment(self.id, self.name or self.id, content_type, self.size or 0)


class Paging(BaseModel):
    has_more: bool | None = None
    next_cursor: str | None = None
    total_pages: int | None = None


class Page(BaseModel):
    data: list[Any]
    metadata: Paging | None = None
    meta: Paging | None = None

    @property
    def paging(self) -> Paging:
        return self.metadata or self.meta or Paging()

    @property
    def next_cursor(self) -> str | None:
        return None if self.paging.has_more is False else self.paging.next_cursor or None


class _Row(Record):
    content: str
    message_type: str
    sender_id: Id
    sender_type: str
    sender_name: str | None = None
    inserted_at: datetime | None = None
    metadata: Any = None
    attachments: list[OnErrorOmit[File]] | None = None


def parse_row(data: Any) -> Row | None:
    """None, and a log line, for a malformed row."""
    try:
        row = _Row.model_validate(data)
    except ValidationError as error:
        log.warning("skipped a malformed row from Band", fields=[problem["loc"] for problem in error.errors()])
        return None
    at = row.inserted_at
    return Row(
        id=row.id,
        type=row.message_type,
        content=row.content,
        sender=Person(row.sender_id, row.sender_name or "", _sender_handle(row), _is_agent(row.sender_type)),
        sent_at=at.replace(tzinfo=at.tzinfo or UTC).timestamp() if at else time.time(),
        metadata=row.metadata if isinstance(row.metadata, dict) else {},
        attachments=tuple(file.to_attachment() for file in row.attachments or ()),
    )


def _sender_handle(row: _Row) -> str | None:
    """Only Band writes a message's `delegation`. An event's metadata is whatever its sender chose."""
    match row.message_type, row.metadata:
        case "text", {"delegation": {"originator": {"uuid": row.sender_id, "handle": str(handle)}}}:
            return handle or None
    return None


def title_of(room: dict[str, Any]) -> str:
    title = room.get("title")
    return " ".join(title.split())[:200] if isinstance(title, str) else ""


def encode_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _is_agent(member_type: str) -> bool:
    """People may do more than agents, so an unknown kind of member counts as an agent."""
    return member_type.lower() != "user"
