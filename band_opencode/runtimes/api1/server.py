"""One OpenCode server as all of its rooms share it: the stream, its routing, and what is known of each directory."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from band_opencode.core.model.problems import Problem, SessionGone
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.api1.api import Api, Instance
from band_opencode.runtimes.api1.project import Project
from band_opencode.runtimes.api1.stream import EventStream
from band_opencode.runtimes.api1.waiting import WaitingSessions
from band_opencode.runtimes.http.client import route

MAX_KNOWN_PARENTS = 10_000
MAX_SUBAGENT_DEPTH = 20
BUSY_CACHE_S = 1

Watcher = Callable[[str, dict[str, Any]], None]  # an event's type and properties


class Server:
    def __init__(self, api: Api, secrets: Secrets, on_reconnect: Callable[[], None] = lambda: None) -> None:
        self.api = api
        self.stream = EventStream(api, self._route)
        self.watchers: dict[str, Watcher] = {}  # by root session; each gets its subagents' events too
        self.waiting = WaitingSessions(self.root_of)
        self._secrets = secrets
        self._on_reconnect = on_reconnect
        self.has_connected = asyncio.Event()
        self._projects: dict[Instance, Project] = {}
        self._recently_busy: dict[Instance, tuple[float, set[str]]] = {}
        self._busy_locks: defaultdict[Instance, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._parents: dict[str, str | None] = {}

    def project(self, instance: Instance) -> Project:
        if instance not in self._projects:
            self._projects[instance] = Project(instance, self._secrets)
        return self._projects[instance]

    async def root_of(self, instance: Instance, session_id: str) -> str:
        for _ in range(MAX_SUBAGENT_DEPTH):
            if session_id not in self.watchers and session_id not in self._parents:
                with suppress(SessionGone):
                    self._note_parent(await instance.get(route("session", session_id)))
            if (parent := self._parents.get(session_id)) is None:
                break
            session_id = parent
        return session_id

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

    def _note_parent(self, session: dict[str, Any]) -> None:
        self._parents[session["id"]] = session.get("parentID")
        if len(self._parents) > MAX_KNOWN_PARENTS:
            del self._parents[next(iter(self._parents))]

    def _route(self, type: str, properties: dict[str, Any], directory: str) -> None:
        if type == "session.created":
            self._note_parent(properties["info"])
        elif type in ("server.connected", "server.instance.disposed", "global.disposed"):
            self._on_gap(directory if type == "server.instance.disposed" else None)
            if type == "server.connected":
                if self.has_connected.is_set():
                    self._on_reconnect()
                self.has_connected.set()
        elif session_id := properties.get("sessionID"):
            while session_id and session_id not in self.watchers:
                session_id = self._parents.get(session_id)
            if session_id:
                self.watchers[session_id](type, properties)

    def _on_gap(self, directory: str | None) -> None:
        """Events may have been missed, and OpenCode may have forgotten this directory, or with None all of them."""
        for instance, project in self._projects.items():
            if directory in (None, instance.directory):
                project.invalidate()
        self._recently_busy.clear()
        for watcher in list(self.watchers.values()):
            watcher("gap", {"directory": directory})
