"""Finds the prompts that a plugin, a background subagent or a person has put to a room's session."""

import asyncio

from band_opencode.background.tasks import Tasks
from band_opencode.core.events import ForeignPrompt
from band_opencode.core.state import Session
from band_opencode.runtimes.api1 import messages, transcript
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.http.idle_watcher import BaseIdleWatcher
from band_opencode.runtimes.protocol import Json, RoomContext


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


class IdleWatcher(BaseIdleWatcher):
    def __init__(
        self, server: Server, tasks: Tasks, context: RoomContext, instance: Instance, session: Session, after_id: str
    ) -> None:
        super().__init__(server, tasks, context, session)
        self._server = server
        self._instance = instance
        self._after_id = after_id

    def _on_event(self, type: str, data: Json) -> None:
        is_own_message = type == "message.updated" and data["sessionID"] == self.session.id
        if is_own_message and data["info"].get("parentID", "") > self._after_id:
            self.read()
        elif type == "gap" and data["directory"] is None:
            self.read(only_if_busy=True)

    def _may_read(self, only_if_busy: bool) -> bool:
        # Asking whether a worktree is busy would have OpenCode load it, and there is one for every room.
        return not only_if_busy or (self._server.stream.state == "up" and self._context.policy.isolation == "shared")

    async def _is_busy(self) -> bool:
        return self.session.id in await self._server.recently_busy(self._instance)

    async def _announce(self) -> None:
        await announce(self._instance, self.session.id, self._after_id, self._context)
