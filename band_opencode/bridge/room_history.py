"""Reads a room's record on Band. It only runs oldest first, so a bookmark saves reading it all again."""

import re
from collections import deque
from collections.abc import AsyncIterator

from band_opencode.band.errors import Refused
from band_opencode.band.rest import BandRest, Row
from band_opencode.core.model.chat import Message
from band_opencode.core.output import posts
from band_opencode.core.output.posts import Note, Say
from band_opencode.core.turn.prompting import MAX_HISTORY_MESSAGES
from band_opencode.store.journal import Journal
from band_opencode.store.outbox import Pending

CLOCK_MARGIN_S = 600  # the host's clock may have been set since the attempt


class RoomHistory:
    def __init__(self, rest: BandRest, journal: Journal, agent_id: str, server_name: str) -> None:
        self._rest = rest
        self._journal = journal
        self._agent_id = agent_id
        self._server_name = server_name

    def bookmark(self, room_id: str) -> str | None:
        """A cursor that is at least a page behind the room's end."""
        return self._journal.fact(f"cursor:{room_id}")

    async def recall(self, room_id: str) -> tuple[tuple[Message, ...], str | None]:
        """The room's recent messages, and the last session that this agent announced there."""
        recent: deque[Message] = deque(maxlen=2 * MAX_HISTORY_MESSAGES)  # some of them are still to be answered
        session_id = None
        async for row in self._rows(room_id, self.bookmark(room_id)):
            if row.type == "text":
                recent.append(row.to_message())
            elif row.type == "task" and row.sender.id == self._agent_id and row.metadata.get(posts.SESSION_ID_KEY):
                is_ours = row.metadata.get(posts.SERVER_NAME_KEY) in (None, self._server_name)
                session_id = str(row.metadata[posts.SESSION_ID_KEY]) if is_ours else None
        return tuple(recent), session_id

    async def find(self, post: Pending, item: Say | Note) -> str | None:
        """The id of a post whose outcome is unknown, if it did land. Rows that we hold receipts for are not it."""
        type, content = ("text", item.text) if isinstance(item, Say) else (item.type, item.content)
        earliest = (post.attempted_at or 0) + self._rest.clock.ahead_s() - CLOCK_MARGIN_S
        wanted, found = _without_mentions(content), None
        async for row in self._rows(post.room_id, post.attempt_cursor):
            is_candidate = row.sender.id == self._agent_id and row.type == type and row.sent_at >= earliest
            if is_candidate and _without_mentions(row.content) == wanted and row.id not in self._journal:
                found = row.id
        return found

    async def _rows(self, room_id: str, cursor: str | None) -> AsyncIterator[Row]:
        while True:
            try:
                page = await self._rest.context_page(room_id, cursor)
            except Refused as refusal:
                if cursor is None or refusal.status not in (400, 422):
                    raise
                self._journal.set_fact(f"cursor:{room_id}", "")  # Band no longer takes that cursor
                page = await self._rest.context_page(room_id, cursor := None)
            for row in page.rows:
                yield row
            if not page.next_cursor:
                return
            if cursor:
                self._journal.set_fact(f"cursor:{room_id}", cursor)
            cursor = page.next_cursor


def _without_mentions(content: str) -> str:
    """Band turns `@olive.` into `@[[id]].`, and may trim. Either form goes with whatever could be more of a handle."""
    return re.sub(r"@(?:\[\[[^\]]*\]\])?[\w./-]*|\s+", "", content)
