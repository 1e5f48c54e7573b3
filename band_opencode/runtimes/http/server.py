"""Routes a server's events to the room whose session, or whose subagent's session, they are about."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from band_opencode.core.model.problems import SessionGone
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.protocol import Json

MAX_KNOWN_PARENTS = 10_000
MAX_SUBAGENT_DEPTH = 20
BUSY_CACHE_S = 1

Watcher = Callable[[str, Json], None]  # an event's type and data


class BaseServer:
    def __init__(self, on_reconnect: Callable[[], None]) -> None:
        self.watchers: dict[str, Watcher] = {}  # by root session; each gets its subagents' events too
        self.has_connected = asyncio.Event()
        self._on_reconnect = on_reconnect
        self._parents: dict[str, str | None] = {}

    def note_parent(self, session_id: str, parent_id: str | None) -> None:
        self._parents[session_id] = parent_id
        if len(self._parents) > MAX_KNOWN_PARENTS:
            del self._parents[next(iter(self._parents))]

    async def _find_root(self, session_id: str, get: Callable[[str], Awaitable[Json]]) -> str:
        for _ in range(MAX_SUBAGENT_DEPTH):
            if session_id not in self.watchers and session_id not in self._parents:
                with suppress(SessionGone):
                    self.note_parent(session_id, (await get(route("session", session_id))).get("parentID"))
            if (parent := self._parents.get(session_id)) is None:
                break
            session_id = parent
        return session_id

    def _note_connected(self) -> None:
        if self.has_connected.is_set():
            self._on_reconnect()
        self.has_connected.set()

    def _deliver(self, type: str, data: Json) -> None:
        session_id = data.get("sessionID")
        while session_id and session_id not in self.watchers:
            session_id = self._parents.get(session_id)
        if session_id:
            self.watchers[session_id](type, data)
