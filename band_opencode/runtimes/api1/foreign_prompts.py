"""Finds the prompts that a plugin, a background subagent or a person has put to a room's session."""

import asyncio

import structlog

from band_opencode.background.tasks import Tasks
from band_opencode.core.events import ForeignPrompt
from band_opencode.core.model.problems import Problem
from band_opencode.core.state import Session
from band_opencode.runtimes.api1 import messages, transcript
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.protocol import Json, RoomContext

log = structlog.get_logger()


async def announce(instance: Instance, session_id: str, after_id: str, context: RoomContext) -> str | None:
    """Tell the room of those that began after a message. Without one, only of the newest.

    If the session still ends with an answer to an earlier prompt, returns that answer's id.
    """
    newest = await messages.newest(instance, session_id)
    if newest is None:
        return None
    if newest["role"] == "assistant" and newest["parentID"] <= after_id:
        return str(newest["id"])
    if after_id:
        stored = await messages.back_to(instance, session_id, after_id)
    else:
        stored = await messages.since(instance, session_id, newest.get("parentID") or newest["id"])
    for prompt_id, text in transcript.foreign_prompts(stored, after_id):
        context.notify(ForeignPrompt(session_id, prompt_id, text))
    await asyncio.sleep(0)  # a turn that has given way is cancelled here, before it touches the session
    return None


class IdleWatcher:
    """Listens to a session while its room has no turn. It reads the session only when there is a reason to."""

    def __init__(
        self, server: Server, tasks: Tasks, context: RoomContext, instance: Instance, session: Session, after_id: str
    ) -> None:
        self.session = session
        self._server = server
        self._tasks = tasks
        self._context = context
        self._instance = instance
        self._after_id = after_id
        self._reading: asyncio.Task[None] | None = None
        self._has_news = False
        server.watchers[session.id] = self._on_event

    def close(self) -> None:
        if self._server.watchers.get(self.session.id) == self._on_event:
            del self._server.watchers[self.session.id]
        if self._reading:
            self._reading.cancel()

    def read(self) -> None:
        self._has_news = True
        self._start_reading()

    def read_if_busy(self) -> None:
        # Asking about a worktree would have OpenCode load it, and there is one for every room.
        if self._server.stream.state == "up" and self._context.policy.isolation == "shared":
            self._start_reading()

    def _on_event(self, type: str, properties: Json) -> None:
        is_own_message = type == "message.updated" and properties["sessionID"] == self.session.id
        if is_own_message and properties["info"].get("parentID", "") > self._after_id:
            self.read()
        elif type == "gap" and properties["directory"] is None:
            self.read_if_busy()

    def _start_reading(self) -> None:
        if self._reading is None or self._reading.done():
            self._reading = self._tasks.spawn(self._read(), room=self._context.room_id)

    async def _read(self) -> None:
        try:
            if not self._has_news and self.session.id in await self._server.recently_busy(self._instance):
                self._has_news = True
            while self._has_news:
                self._has_news = False
                await announce(self._instance, self.session.id, self._after_id, self._context)
        except Problem as problem:  # the next event, or the room's next turn, reads it again
            log.debug("could not read an idle session", cause=str(problem))
