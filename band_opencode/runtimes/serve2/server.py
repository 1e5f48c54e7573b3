"""One OpenCode server as all of its rooms share it: the stream, its routing, and what is known of each directory."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress

from band_opencode.core.model.problems import Problem, SessionGone
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.http.client import decode, route
from band_opencode.runtimes.http.stream import EventReader
from band_opencode.runtimes.protocol import Json
from band_opencode.runtimes.serve2.api import Api, Location
from band_opencode.runtimes.serve2.project import Project

MAX_KNOWN_PARENTS = 10_000
MAX_SUBAGENT_DEPTH = 20
BUSY_CACHE_S = 1
GAP = "gap"  # our own event: others may have been missed

_DELTA = re.compile(r'"type": ?"(session\.[\w.]+\.delta)".*?"sessionID": ?"(\w+)"')
_DELTA_SHOWS_WITHIN_CHARS = 1000

Watcher = Callable[[str, Json], None]  # an event's type and data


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


class Server:
    def __init__(self, api: Api, secrets: Secrets, on_reconnect: Callable[[], None] = lambda: None) -> None:
        self.api = api
        self.stream = EventStream(api, self._route)
        self.watchers: dict[str, Watcher] = {}  # by root session; each gets its subagents' events too
        self._secrets = secrets
        self._on_reconnect = on_reconnect
        self.has_connected = asyncio.Event()
        self._projects: dict[str, Project] = {}
        self._parents: dict[str, str | None] = {}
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
        for _ in range(MAX_SUBAGENT_DEPTH):
            if session_id not in self.watchers and session_id not in self._parents:
                with suppress(SessionGone):
                    self.note_parent(session_id, (await self.api.get(route("session", session_id))).get("parentID"))
            if (parent := self._parents.get(session_id)) is None:
                break
            session_id = parent
        return session_id

    def note_parent(self, session_id: str, parent_id: str | None) -> None:
        self._parents[session_id] = parent_id
        if len(self._parents) > MAX_KNOWN_PARENTS:
            del self._parents[next(iter(self._parents))]

    def _route(self, type: str, data: Json) -> None:
        data = data["form"] if type == "form.created" else data
        if type == "session.created":
            self.note_parent(data["sessionID"], data.get("parentID"))
        elif type in ("server.connected", "location.shutdown"):
            self._on_gap()
            if type == "server.connected":
                if self.has_connected.is_set():
                    self._on_reconnect()
                self.has_connected.set()
        elif session_id := data.get("sessionID"):
            while session_id and session_id not in self.watchers:
                session_id = self._parents.get(session_id)
            if session_id:
                self.watchers[session_id](type, data)

    def _on_gap(self) -> None:
        for project in self._projects.values():
            project.invalidate()
        self._recently_busy = -math.inf, set()
        for watcher in list(self.watchers.values()):
            watcher(GAP, {})
