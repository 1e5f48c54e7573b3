"""Finds the runs that a plugin, a background command or a person has started in a room's session."""

import asyncio

import structlog

from band_opencode.background.tasks import Tasks
from band_opencode.core.events import ForeignPrompt
from band_opencode.core.model.problems import Problem
from band_opencode.core.state import Session
from band_opencode.runtimes.protocol import Json, RoomContext
from band_opencode.runtimes.serve2 import messages, transcript
from band_opencode.runtimes.serve2.api import Api
from band_opencode.runtimes.serve2.server import GAP, Server

log = structlog.get_logger()


async def announce(api: Api, session: Session, context: RoomContext) -> None:
    """Tell the room of those that began after the last that it followed. If it has followed none, of the newest."""
    after_id = session.followed_prompt_id

    def is_start(message: Json) -> bool:
        if not after_id:
            return bool(message["type"] == "user")
        return bool(message["id"] <= after_id and message["type"] != "synthetic")

    for prompt_id, text in transcript.foreign_prompts(await messages.back_to(api, session.id, is_start), after_id):
        context.notify(ForeignPrompt(session.id, prompt_id, text))
    await asyncio.sleep(0)  # a turn that has given way is cancelled here, before it touches the session


class IdleWatcher:
    """Listens to a session while its room has no turn. It reads the session only when there is a reason to."""

    def __init__(self, server: Server, tasks: Tasks, context: RoomContext, session: Session) -> None:
        self.session = session
        self._server = server
        self._tasks = tasks
        self._context = context
        self._reading: asyncio.Task[None] | None = None
        self._has_news = False
        server.watchers[session.id] = self._on_event

    def close(self) -> None:
        if self._server.watchers.get(self.session.id) == self._on_event:
            del self._server.watchers[self.session.id]
        if self._reading:
            self._reading.cancel()

    def read(self, only_if_busy: bool = False) -> None:
        self._has_news |= not only_if_busy
        if self._server.stream.state == "up" and (self._reading is None or self._reading.done()):
            self._reading = self._tasks.spawn(self._read(), room=self._context.room_id)

    def _on_event(self, type: str, data: Json) -> None:
        if type == GAP:
            self.read(only_if_busy=True)
        elif type in ("session.inbox.delivered", "session.step.started") and data["sessionID"] == self.session.id:
            self.read()

    async def _read(self) -> None:
        try:
            if not self._has_news and self.session.id in await self._server.recently_busy():
                self._has_news = True
            while self._has_news:
                self._has_news = False
                await announce(self._server.api, self.session, self._context)
        except Problem as problem:  # the next event, or the room's next turn, reads it again
            log.debug("could not read an idle session", cause=str(problem))
