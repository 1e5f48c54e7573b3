"""Who is in a room, and what they say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_MENTION = re.compile(r"@\[\[([^\[\]\s]{1,64})\]\]")
_LEADING_MENTIONS = re.compile(rf"\A(?:\s*{_MENTION.pattern})*[\s,:]*")


@dataclass(frozen=True, slots=True)
class Person:
    """A human or an agent."""

    id: str
    name: str = ""
    handle: str | None = None
    is_agent: bool = False

    @property
    def label(self) -> str:
        """One word that names them. A display name is chosen freely, so it is tamed, and marked as no handle."""
        word = re.sub(r"[^\w./-]+", "-", self.handle or self.name).strip("-")[:80]
        return word if self.handle and word else f"{word}~{self.id[:8]}"

    def is_named_in(self, entries: Iterable[str]) -> bool:
        """Match ids and handles, which Band assigns. A display name proves nothing."""
        mine = {self.id.casefold(), (self.handle or self.id).casefold()}
        return any(entry.removeprefix("@").casefold() in mine for entry in entries)


@dataclass(frozen=True, slots=True)
class Identity:
    """The agent that we act as."""

    person: Person
    owner_id: str
    has_files: bool = False
    has_tasks: bool = False

    @property
    def owner_handle(self) -> str | None:
        """An agent's handle is `owner/slug`."""
        owner, slash, _ = (self.person.handle or "").partition("/")
        return owner if slash else None

    def may_use(self, capability: str) -> bool:
        """Band can switch files and tasks off for an agent."""
        return {"files": self.has_files, "tasks": self.has_tasks}.get(capability, True)


@dataclass(frozen=True, slots=True)
class Attachment:
    id: str
    name: str
    content_type: str
    size: int


@dataclass(frozen=True, slots=True)
class Message:
    """A message that mentions our agent. `text` is as Band stores it, with `@[[id]]` for mentions."""

    id: str
    sender: Person
    text: str
    sent_at: float
    attachments: tuple[Attachment, ...] = ()


def without_address(text: str) -> str:
    """The text without the mentions that open it."""
    return _LEADING_MENTIONS.sub("", text).strip()


def with_handles(text: str, people: Iterable[Person]) -> str:
    labels = {person.id: person.label for person in people}
    return _MENTION.sub(lambda mention: "@" + labels.get(mention[1], "someone"), text)
