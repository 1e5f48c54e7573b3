"""An OpenCode 2 server."""

import asyncio
from collections.abc import Callable
from functools import partial

from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.opencode.project import Project, RecentWork
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.server import Server
from band_opencode.opencode.v2 import session as sessions
from band_opencode.opencode.v2 import transcript
from band_opencode.opencode.v2.api import Api, Location
from band_opencode.opencode.v2.asks import SessionTree
from band_opencode.opencode.v2.project import Project2
from band_opencode.opencode.v2.stream import EventStream


class Server2(Server):
    api: Api

    def __init__(self, api: Api, secrets: Secrets, worktree_idle_s: float, on_reconnect: Callable[[], None]) -> None:
        super().__init__(secrets, worktree_idle_s, on_reconnect)
        self.api = api
        self.stream = EventStream(api, self._route)
        self._recent_work = RecentWork(
            partial(api.get, "/session/active"), partial(api.get, "/session", parentID="null")
        )
        self._leaving: dict[str, asyncio.Task[None]] = {}  # by session, while its rules are being changed

    def _new_project(self, directory: str, workspace: str | None) -> Project2:
        return Project2(Location(self.api, directory), self.secrets)

    async def create_session(self, project: Project, context: RoomContext, choices: Choices, catalog: Catalog) -> str:
        assert isinstance(project, Project2)
        new = {"title": context.title, "location": {"directory": project.directory}, "metadata": transcript.OURS}
        settings = sessions.settings_for(await project.config(), context, choices, catalog)
        return str((await self.api.post("/session", new | settings))["id"])

    def open_session(self, project: Project, session: Session, context: RoomContext) -> sessions.Session2:
        assert isinstance(project, Project2)
        tree = SessionTree(self, project, session.id, context.tools.name)
        return sessions.Session2(tree, session, context, self._recent_work, self._leaving.get(session.id))

    def leave(self, session_id: str, room_id: str) -> None:
        self._leaving[session_id] = self.tasks.spawn(sessions.leave(self.api, session_id), room=room_id)
        self._leaving[session_id].add_done_callback(lambda _: self._leaving.pop(session_id, None))

    def _note_gap(self, directory: str | None) -> None:
        self._recent_work.forget()
        super()._note_gap(directory)

    def _route(self, type: str, data: Json) -> None:
        data = data["form"] if type == "form.created" else data
        if type == "session.created":
            self.note_parent(data["sessionID"], data.get("parentID"))
        elif type == "server.connected":
            self._note_connected()
        elif type == "location.shutdown":
            self._note_gap(None)
        else:
            self._deliver(type, data)
