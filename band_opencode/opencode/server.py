"""One OpenCode server as its rooms share it. It routes each event to the room whose session, or subagent, it is about.

An event says that something has happened, and never what is stored. OpenCode 1 writes an event out some time after it
was raised, from an object that has changed meanwhile. So a step can show as finished before its text has been sent.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress

from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.problems import SessionGone
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.opencode.client import Client, route
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.session import OpenSession
from band_opencode.opencode.stream import EventReader
from band_opencode.tasks import Tasks

MAX_KNOWN_PARENTS = 10_000
MAX_SUBAGENT_DEPTH = 20
GAP = "gap"  # our own event: others may have been missed, in its `directory` or with None in all

Watcher = Callable[[str, Json], None]  # an event's type and data


class Server(ABC):
    api: Client
    stream: EventReader

    def __init__(self, secrets: Secrets, worktree_idle_s: float, on_reconnect: Callable[[], None]) -> None:
        self.secrets = secrets
        self.worktree_idle_s = worktree_idle_s  # after which a worktree is unloaded
        self.tasks = Tasks()  # they end when this server is given up
        self.watchers: dict[str, Watcher] = {}  # by root session; each gets its subagents' events too
        self.has_connected = asyncio.Event()
        self._on_reconnect = on_reconnect
        self._projects: dict[tuple[str, str | None], Project] = {}
        self._parents: dict[str, str | None] = {}

    def start(self) -> None:
        self.tasks.supervise("opencode's event stream", self.stream.run)

    # What each version does its own way

    @abstractmethod
    def _new_project(self, directory: str, workspace: str | None) -> Project: ...

    @abstractmethod
    async def create_session(self, project: Project, context: RoomContext, choices: Choices, catalog: Catalog) -> str:
        """Returns its id."""

    @abstractmethod
    def open_session(self, project: Project, session: Session, context: RoomContext) -> OpenSession: ...

    def leave(self, session_id: str, room_id: str) -> None:  # noqa: B027
        """The room has moved on from this session."""

    @property
    def stuck_directories(self) -> tuple[str, ...]:
        return ()

    async def reason_to_replace(self) -> str | None:
        """For a process of our own: a fault that only a restart mends, once nothing is running."""
        return None

    def forget_faults(self) -> None:  # noqa: B027
        """Its process has been replaced."""

    # Routing

    def project(self, directory: str, workspace: str | None = None) -> Project:
        if (directory, workspace) not in self._projects:
            self._projects[directory, workspace] = self._new_project(directory, workspace)
        return self._projects[directory, workspace]

    async def forget_directory(self, directory: str, workspace: str | None) -> None:
        if project := self._projects.pop((directory, workspace), None):
            await project.unload_if_idle()

    def stop_routing(self, session_id: str, watcher: Watcher) -> None:
        if self.watchers.get(session_id) == watcher:  # a newer one may have taken its place
            del self.watchers[session_id]

    def note_parent(self, session_id: str, parent_id: str | None) -> None:
        self._parents[session_id] = parent_id
        if len(self._parents) > MAX_KNOWN_PARENTS:
            del self._parents[next(iter(self._parents))]

    async def root_of(self, session_id: str, get: Callable[[str], Awaitable[Json]]) -> str:
        for _ in range(MAX_SUBAGENT_DEPTH):
            if session_id not in self.watchers and session_id not in self._parents:
                with suppress(SessionGone):
                    self.note_parent(session_id, (await get(route("session", session_id))).get("parentID"))
            if (parent := self._parents.get(session_id)) is None:
                break
            session_id = parent
        return session_id

    def _note_connected(self) -> None:
        self._note_gap(None)
        if self.has_connected.is_set():
            self._on_reconnect()
        self.has_connected.set()

    def _note_gap(self, directory: str | None) -> None:
        """Events may have been missed, and OpenCode may have forgotten this directory, or with None all of them."""
        for project in self._projects.values():
            if directory in (None, project.directory):
                project.invalidate()
        for watcher in list(self.watchers.values()):
            watcher(GAP, {"directory": directory})

    def _deliver(self, type: str, data: Json) -> None:
        session_id = data.get("sessionID")
        while session_id and session_id not in self.watchers:
            session_id = self._parents.get(session_id)
        if session_id:
            self.watchers[session_id](type, data)
