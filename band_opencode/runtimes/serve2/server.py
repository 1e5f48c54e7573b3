"""One OpenCode server as all of its rooms share it: the stream, its routing, and what is known of each directory."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress

from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.http.client import decode
from band_opencode.runtimes.http.server import BUSY_CACHE_S, BaseServer, Watcher
from band_opencode.runtimes.http.stream import EventReader
from band_opencode.runtimes.protocol import Json
from band_opencode.runtimes.serve2.api import Api, Location
from band_opencode.runtimes.serve2.project import Project

GAP = "gap"  # our own event: others may have been missed

_DELTA = re.compile(r'"type": ?"(session\.[\w.]+\.delta)".*?"sessionID": ?"(\w+)"')
_DELTA_SHOWS_WITHIN_CHARS = 1000


class EventStream(EventReader):
    def __init__(self, api: Api, on_event: Watcher) -> None:
        super().__init__(api, "/api/event")
        self._on_event = on_event

    def _dispatch(self, data: str) -> None:
        if delta := _DELTA.search(data, 0, _DELTA_SHOWS_WITHIN_CHARS):  # most events, and not worth parsing
            self._on_event(delta[1], {"sessionID": delta[2]})
        elif data:
            event = decode(data.encode())
            self._on_event(event["type"], event.get("data") or {})


class Server(BaseServer):
    def __init__(self, api: Api, secrets: Secrets, on_reconnect: Callable[[], None] = lambda: None) -> None:
        super().__init__(on_reconnect)
        self.api = api
        self.stream = EventStream(api, self._route)
        self.leaving: dict[str, asyncio.Task[None]] = {}  # by session, while its rules are being changed
        self._secrets = secrets
        self._projects: dict[str, Project] = {}
        self._recently_busy: tuple[float, set[str]] = -math.inf, set()
        self._busy_lock = asyncio.Lock()

    def project(self, directory: str) -> Project:
        if directory not in self._projects:
            self._projects[directory] = Project(Location(self.api, directory), self._secrets)
        return self._projects[directory]

    async def busy(self) -> set[str]:
        return set(await self.api.get("/session/active"))

    async def recently_busy(self) -> set[str]:
        """One reading, even a failed one, serves every idle room."""
        async with self._busy_lock:
            if time.monotonic() - self._recently_busy[0] > BUSY_CACHE_S:
                busy: set[str] = set()
                with suppress(Problem):
                    busy = await self.busy()
                self._recently_busy = time.monotonic(), busy
            return self._recently_busy[1]

    async def root_of(self, session_id: str) -> str:
        return await self._find_root(session_id, self.api.get)

    def _route(self, type: str, data: Json) -> None:
        data = data["form"] if type == "form.created" else data
        if type == "session.created":
            self.note_parent(data["sessionID"], data.get("parentID"))
        elif type in ("server.connected", "location.shutdown"):
            self._on_gap()
            if type == "server.connected":
                self._note_connected()
        else:
            self._deliver(type, data)

    def _on_gap(self) -> None:
        for project in self._projects.values():
            project.invalidate()
        self._recently_busy = -math.inf, set()
        for watcher in list(self.watchers.values()):
            watcher(GAP, {})
