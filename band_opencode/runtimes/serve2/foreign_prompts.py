"""Finds the runs that a plugin, a background command or a person has started in a room's session."""

import asyncio

from band_opencode.background.tasks import Tasks
from band_opencode.core.events import ForeignPrompt
from band_opencode.core.state import Session
from band_opencode.runtimes.http.idle_watcher import BaseIdleWatcher
from band_opencode.runtimes.protocol import Json, RoomContext
from band_opencode.runtimes.serve2 import messages, transcript
from band_opencode.runtimes.serve2.api import Api
from band_opencode.runtimes.serve2.server import GAP, Server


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


class IdleWatcher(BaseIdleWatcher):
    def __init__(self, server: Server, tasks: Tasks, context: RoomContext, session: Session) -> None:
        super().__init__(server, tasks, context, session)
        self._server = server

    def _on_event(self, type: str, data: Json) -> None:
        if type == GAP:
            self.read(only_if_busy=True)
        elif type in ("session.inbox.delivered", "session.step.started") and data["sessionID"] == self.session.id:
            self.read()

    def _may_read(self, only_if_busy: bool) -> bool:
        return self._server.stream.state == "up"

    async def _is_busy(self) -> bool:
        return self.session.id in await self._server.recently_busy()

    async def _announce(self) -> None:
        await announce(self._server.api, self.session, self._context)
