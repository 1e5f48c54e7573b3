"""What the tools need from the turn that called them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from band_opencode.core.model.chat import Person


class ToolError(Exception):
    """Its text goes to the model, so it should say what to do instead."""


class Caller(Protocol):
    @property
    def room_id(self) -> str: ...

    def may_use(self, room_id: str) -> bool:
        """True for the caller's own room, and for rooms that were created from it."""

    def last_known_people(self, room_id: str) -> Sequence[Person]:
        """Who was in the room when Band last said, if that is known."""

    async def send_message(
        self, room_id: str, text: str, mention_ids: Sequence[str], attachment_ids: Sequence[str] = ()
    ) -> str:
        """Post through the outbox. Returns the words for the model, or raises `ToolError`."""

    async def send_event(self, room_id: str, message_type: str, text: str, metadata: dict[str, Any] | None) -> str:
        """Like `send_message`."""

    def declined(self) -> None:
        """The model chose not to reply."""

    def acted(self) -> None:
        """A tool changed something on Band."""

    def wake_later(self, delay_s: float, note: str) -> None:
        """Raises `ToolError` past the limits on wake-ups."""

    def describe_change(self, title: str, summary: str, held_back: str) -> None:
        """Raises `ToolError` where nothing is ever pushed."""

    def created_room(self, room_id: str) -> None: ...


Identify = Callable[[str, dict[str, Any], str | None], Awaitable[Caller | None]]
"""Finds who made a call, from the tool's bare name, its arguments as received and any session id. None: not ours."""
