"""What the stand-in stores, and how each record looks on the wire."""

import hashlib
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

Json = dict[str, Any]
Status = Literal["delivered", "processing", "processed", "failed"]

MAX_ROWS_PER_ROOM = 30_000


def new_id() -> str:
    return str(uuid.uuid4())


def now(ahead_s: float = 0) -> str:
    return datetime.fromtimestamp(time.time() + ahead_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Refusal(Exception):
    """Something that Band would not do, with the answer it would give."""

    def __init__(self, status: int, code: str, message: str, details: dict[str, list[str]] | None = None) -> None:
        super().__init__(f"{message}: {details}" if details else message)
        self.status = status
        self.body = {
            "error": {"code": code, "message": message, "request_id": new_id()}
            | ({"details": details} if details else {})
        }


def invalid(pointer: str, problem: str) -> Refusal:
    return Refusal(422, "validation_error", "Validation failed", {pointer: [problem]})


def not_found(what: str) -> Refusal:
    return Refusal(404, "not_found", f"{what} not found")


@dataclass(eq=False, slots=True)
class Member:
    """A person or an agent."""

    name: str
    handle: str
    type: Literal["User", "Agent"]
    owner: "Member | None" = field(default=None, repr=False)
    files: bool = field(default=True, repr=False)
    tasks: bool = field(default=True, repr=False)
    memory: bool = field(default=True, repr=False)
    id: str = field(default_factory=new_id)
    api_key: str = field(default_factory=lambda: f"standin-{uuid.uuid4().hex}", repr=False)
    inserted_at: str = field(default_factory=now, repr=False)
    is_handle_in_rosters: bool = field(default=True, repr=False)

    def to_json(self) -> Json:
        return {"id": self.id, "name": self.name, "handle": self.handle, "type": self.type}


@dataclass(eq=False, slots=True)
class Attachment:
    name: str
    content_type: str
    data: bytes = field(repr=False)
    id: str = field(default_factory=new_id)
    sha256: str = field(init=False)

    def __post_init__(self) -> None:
        self.sha256 = hashlib.sha256(self.data).hexdigest()

    def to_json(self) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "content_type": self.content_type,
            "bytes": len(self.data),
            "sha256": self.sha256,
            "has_thumb": False,
        }


@dataclass(slots=True)
class Delivery:
    """One recipient's progress on one message."""

    status: Status = "delivered"
    attempts: list[Json] = field(default_factory=list)

    def claim(self) -> None:
        if self.status != "processing":
            self.status = "processing"
            self.attempts.append(
                {"attempt_number": len(self.attempts) + 1, "status": "processing", "started_at": now()}
            )

    def settle(self, error: str | None) -> None:
        if self.status != "processing":
            raise invalid("/processing_attempt", "no active processing attempt")
        self.status = "processed" if error is None else "failed"
        outcome = {"status": "success"} if error is None else {"status": "failed", "error": error}
        self.attempts[-1].update(outcome, completed_at=now())

    def to_json(self) -> Json:
        return {"status": self.status, "current_attempt": len(self.attempts), "attempts": self.attempts}


@dataclass(eq=False, slots=True)
class Row:
    """A message or an event. `text` is what the sender typed; `content` has Band's mention markers."""

    room_id: str = field(repr=False)
    sender: Member
    type: str
    text: str
    content: str = field(repr=False)
    metadata: Json = field(default_factory=dict)
    mentions: list[str] = field(default_factory=list, repr=False)
    attachments: list[Attachment] = field(default_factory=list, repr=False)
    deliveries: dict[str, Delivery] = field(default_factory=dict, repr=False)
    position: int = field(default=0, repr=False)
    id: str = field(default_factory=new_id)
    at: float = field(default_factory=time.monotonic, repr=False)
    inserted_at: str = field(default_factory=now, repr=False)

    @property
    def sender_id(self) -> str:
        return self.sender.id

    def to_json(self) -> Json:
        progress = {agent_id: delivery.to_json() for agent_id, delivery in self.deliveries.items()}
        return {
            "id": self.id,
            "chat_room_id": self.room_id,
            "content": self.content,
            "message_type": self.type,
            "sender_id": self.sender.id,
            "sender_type": self.sender.type,
            "sender_name": self.sender.name,
            "metadata": self.metadata | ({"status": "sent", "delivery_status": progress} if self.mentions else {}),
            "attachments": [attachment.to_json() for attachment in self.attachments],
            "inserted_at": self.inserted_at,
            "updated_at": self.inserted_at,
        }


@dataclass
class Entry:
    """A record that is kept as its JSON, with its place in its list."""

    position: int
    fields: Json

    def to_json(self) -> Json:
        return self.fields


@dataclass(slots=True)
class View:
    """One agent's part of a room, indexed so that no request has to walk the room's history."""

    context: list[Row] = field(default_factory=list)
    inbox: list[Row] = field(default_factory=list)
    by_id: dict[str, Row] = field(default_factory=dict)
    unprocessed: set[Row] = field(default_factory=set)
    stopped: bool = False


@dataclass(eq=False, slots=True)
class Room:
    title: str | None = None
    id: str = field(default_factory=new_id)
    max_rows: int = field(default=MAX_ROWS_PER_ROOM, repr=False)
    """A room with this many rows refuses every post made over REST."""
    rows: list[Row] = field(default_factory=list, repr=False)
    members: dict[str, Member] = field(default_factory=dict, repr=False)
    roles: dict[str, str] = field(default_factory=dict, repr=False)
    files: dict[str, Attachment] = field(default_factory=dict, repr=False)
    views: defaultdict[str, View] = field(default_factory=lambda: defaultdict(View), repr=False)
    inserted_at: str = field(default_factory=now, repr=False)

    def append(self, row: Row) -> None:
        row.position = self.rows[-1].position + 1 if self.rows else 0
        self.rows.append(row)
        if row.sender.type == "Agent":
            self.views[row.sender_id].context.append(row)
        for agent_id in row.deliveries:
            view = self.views[agent_id]
            view.context.append(row)
            view.inbox.append(row)
            view.by_id[row.id] = row
            view.unprocessed.add(row)

    def participant_json(self, member: Member) -> Json:
        handle = member.handle if member.is_handle_in_rosters else None
        return member.to_json() | {"handle": handle, "role": self.roles[member.id], "status": "active"}

    def to_json(self) -> Json:
        times = {"inserted_at": self.inserted_at, "updated_at": self.inserted_at}
        return {"id": self.id, "title": self.title, "task_id": None} | times
