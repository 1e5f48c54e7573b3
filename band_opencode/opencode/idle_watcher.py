"""Listens to a session while its room has no turn, for work that something else starts there."""

import asyncio
import math

import structlog

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.server import GAP, Server
from band_opencode.opencode.session import OpenSession

log = structlog.get_logger()


class IdleWatcher:
    """It reads the session only when there is a reason to."""

    def __init__(self, server: Server, opened: OpenSession) -> None:
        self.session = opened.session
        self._server = server
        self._opened = opened
        self._reading: asyncio.Task[None] | None = None
        self._has_news = False
        server.watchers[self.session.id] = self._on_event

    def close(self) -> None:
        self._server.stop_routing(self.session.id, self._on_event)
        if self._reading:
            self._reading.cancel()

    def read(self, only_if_changed: bool = False) -> None:
        """While the stream is down this waits for its return, which comes as a gap."""
        self._has_news |= not only_if_changed
        if self._server.stream.state == "up" and (self._reading is None or self._reading.done()):
            self._reading = self._server.tasks.spawn(self._read(), room=self._opened.context.room_id)

    def _on_event(self, type: str, data: Json) -> None:
        if type == GAP and data["directory"] is None:
            self.read(only_if_changed=True)
        elif self._opened.shows_new_work(type, data):
            self.read()

    async def _read(self) -> None:
        # In a session whose turns were never followed, only what is running counts.
        since = self._opened.context.idle_since() if self.session.followed_prompt_id else math.inf
        try:
            if not self._has_news and await self._opened.has_worked_since(since):
                self._has_news = True
            while self._has_news:
                self._has_news = False
                await self._opened.announce_foreign_prompts()
        except Problem as problem:  # the next event, or the room's next turn, reads it again
            log.debug("could not read an idle session", cause=str(problem))
