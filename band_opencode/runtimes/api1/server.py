"""One OpenCode server as all of its rooms share it: the stream, its routing, and what is known of each directory."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.api1.api import Api, Instance
from band_opencode.runtimes.api1.project import Project
from band_opencode.runtimes.api1.stream import EventStream
from band_opencode.runtimes.api1.waiting import WaitingSessions
from band_opencode.runtimes.http.server import BUSY_CACHE_S, BaseServer


class Server(BaseServer):
    def __init__(self, api: Api, secrets: Secrets, on_reconnect: Callable[[], None] = lambda: None) -> None:
        super().__init__(on_reconnect)
        self.api = api
        self.stream = EventStream(api, self._route)
        self.waiting = WaitingSessions(self.root_of)
        self._secrets = secrets
        self._projects: dict[Instance, Project] = {}
        self._recently_busy: dict[Instance, tuple[float, set[str]]] = {}
        self._busy_locks: defaultdict[Instance, asyncio.Lock] = defaultdict(asyncio.Lock)

    def project(self, instance: Instance) -> Project:
        if instance not in self._projects:
            self._projects[instance] = Project(instance, self._secrets)
        return self._projects[instance]

    async def root_of(self, instance: Instance, session_id: str) -> str:
        return await self._find_root(session_id, instance.get)

    async def recently_busy(self, instance: Instance) -> set[str]:
        """Ids of the sessions that were busy a moment ago. One reading, even a failed one, serves every room."""
        async with self._busy_locks[instance]:
            read_at, busy = self._recently_busy.get(instance, (-math.inf, set()))
            if time.monotonic() - read_at > BUSY_CACHE_S:
                try:
                    busy = set(await instance.get("/session/status"))
                except Problem:
                    busy = set()
                self._recently_busy[instance] = time.monotonic(), busy
            return busy

    def _route(self, type: str, properties: dict[str, Any], directory: str) -> None:
        if type == "session.created":
            self.note_parent(properties["info"]["id"], properties["info"].get("parentID"))
        elif type in ("server.connected", "server.instance.disposed", "global.disposed"):
            self._on_gap(directory if type == "server.instance.disposed" else None)
            if type == "server.connected":
                self._note_connected()
        else:
            self._deliver(type, properties)

    def _on_gap(self, directory: str | None) -> None:
        """Events may have been missed, and OpenCode may have forgotten this directory, or with None all of them."""
        for instance, project in self._projects.items():
            if directory in (None, instance.directory):
                project.invalidate()
        self._recently_busy.clear()
        for watcher in list(self.watchers.values()):
            watcher("gap", {"directory": directory})
