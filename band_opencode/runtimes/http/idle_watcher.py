"""Listens to a session while its room has no turn, for work that something else starts there."""

import asyncio
from abc import ABC, abstractmethod

import structlog

from band_opencode.background.tasks import Tasks
from band_opencode.core.model.problems import Problem
from band_opencode.core.state import Session
from band_opencode.runtimes.http.server import BaseServer
from band_opencode.runtimes.protocol import Json, RoomContext

log = structlog.get_logger()


class BaseIdleWatcher(ABC):
    """It reads the session only when there is a reason to."""

    def __init__(self, server: BaseServer, tasks: Tasks, context: RoomContext, session: Session) -> None:
        self.session = session
        self._watchers = server.watchers
        self._tasks = tasks
        self._context = context
        self._reading: asyncio.Task[None] | None = None
        self._has_news = False
        self._watchers[session.id] = self._on_event

    def close(self) -> None:
        if self._watchers.get(self.session.id) == self._on_event:
            del self._watchers[self.session.id]
        if self._reading:
            self._reading.cancel()

    def read(self, only_if_busy: bool = False) -> None:
        self._has_news |= not only_if_busy
        if self._may_read(only_if_busy) and (self._reading is None or self._reading.done()):
            self._reading = self._tasks.spawn(self._read(), room=self._context.room_id)

    async def _read(self) -> None:
        try:
            if not self._has_news and await self._is_busy():
                self._has_news = True
            while self._has_news:
                self._has_news = False
                await self._announce()
        except Problem as problem:  # the next event, or the room's next turn, reads it again
            log.debug("could not read an idle session", cause=str(problem))

    @abstractmethod
    def _on_event(self, type: str, data: Json) -> None: ...

    @abstractmethod
    def _may_read(self, only_if_busy: bool) -> bool: ...

    @abstractmethod
    async def _is_busy(self) -> bool: ...

    @abstractmethod
    async def _announce(self) -> None: ...
