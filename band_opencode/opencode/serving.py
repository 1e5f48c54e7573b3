"""An `opencode serve` of either version. Which one it is, is found out at first and whenever it comes back."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakSet

import structlog

from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import LinkState
from band_opencode.opencode.client import PROBE_TIMEOUT_S, NoAnswer, WrongVersion
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.protocol import RoomContext
from band_opencode.opencode.runtime import Runtime, ServerHost
from band_opencode.opencode.server import Server
from band_opencode.opencode.v1 import api as api1
from band_opencode.opencode.v1.server import Server1
from band_opencode.opencode.v2 import api as api2
from band_opencode.opencode.v2.server import Server2

log = structlog.get_logger()

CHECK_EVERY_S = 1
FIRST_CHECK_AFTER_S = 0.1
FROZEN_AFTER_S = 45

Api = api1.Api | api2.Api


@dataclass(frozen=True)
class Endpoint:
    connections: Connections
    url: str
    username: str
    password: str | None

    async def detect(self, timeout: float = PROBE_TIMEOUT_S) -> tuple[Api, str]:
        """A client for what answers there, and its version. Raises `WrongVersion` for an unknown one."""
        login = self.connections, self.url, self.username, self.password
        major, version = await api1.Api(*login).version(timeout)
        if major not in (1, 2):
            raise WrongVersion(version)
        api = api1.Api(*login) if major == 1 else api2.Api(*login)
        api.needs_probe = False
        return api, version


def server_for(
    api: Api, secrets: Secrets, worktree_idle_s: float = math.inf, on_reconnect: Callable[[], None] = lambda: None
) -> Server:
    if isinstance(api, api1.Api):
        return Server1(api, secrets, worktree_idle_s, on_reconnect)
    return Server2(api, secrets, worktree_idle_s, on_reconnect)


class Serving(ServerHost):
    """Keeps `server` true to what answers at an endpoint. `run` has to be running."""

    def __init__(
        self,
        endpoint: Endpoint,
        secrets: Secrets,
        worktree_idle_s: float,
        on_reconnect: Callable[[], None] = lambda: None,
    ) -> None:
        self._server: Server | None = None
        self._endpoint = endpoint
        self._secrets = secrets
        self._worktree_idle_s = worktree_idle_s
        self._on_reconnect = on_reconnect
        self._rooms: WeakSet[Runtime] = WeakSet()
        self._has_answered = asyncio.Event()
        self._failure: str | None = None  # of the last check, while there is no `server`

    def for_room(self, context: RoomContext) -> Runtime:
        self._rooms.add(runtime := Runtime(self, context))
        return runtime

    @property
    def server(self) -> Server | None:
        return self._server

    async def reach(self, for_a_new_prompt: bool = False) -> Server:
        await self.check()
        if self.server is None:
            raise Unreachable("OpenCode is being replaced.")
        return self.server

    @property
    def state(self) -> LinkState:
        return self.server.stream.state if self.server else "down" if self._failure else "connecting"

    async def run(self) -> None:
        wait_s = FIRST_CHECK_AFTER_S
        while True:
            try:
                await self.check()
            except Problem as problem:
                self._note_failure(problem)
            await asyncio.sleep(wait_s)
            wait_s = min(wait_s * 1.1, CHECK_EVERY_S)

    async def aclose(self) -> None:
        if self.server:
            await self.server.tasks.close()

    async def until_connected(self) -> None:
        """Or until it has been refused."""
        await self._has_answered.wait()
        if self.server:
            await self.server.has_connected.wait()

    async def check(self, timeout: float = PROBE_TIMEOUT_S) -> None:
        """It costs nothing unless the server has been out of touch."""
        if self.server and not self.server.api.needs_probe:
            return
        try:
            api, version = await self._endpoint.detect(timeout)
        except WrongVersion:
            await self._switch_to(None)
            raise
        if self.server and self.server.api.major == api.major:
            self.server.api.needs_probe = False
        else:
            log.info("found opencode", version=version)
            await self._switch_to(api)

    def _note_failure(self, problem: Problem) -> None:
        """Once there is a `server`, its stream reports them."""
        if self.server is None and str(problem) != self._failure:
            self._failure = str(problem)
            log.warning("opencode's event stream is down", cause=self._failure)

    async def _switch_to(self, api: Api | None) -> None:
        if api and self._has_answered.is_set():
            self._on_reconnect()
        self._has_answered.set()
        old, self._server = self._server, None
        if api:
            self._server = server_for(api, self._secrets, self._worktree_idle_s, self._on_reconnect)
            self._server.start()
        for room in self._rooms:
            room.server_changed()
        if old:
            await old.tasks.close()

    async def until_it_needs_replacing(self) -> str:
        """For a process of our own that has just started. Returns the reason."""
        answered_at = time.monotonic()
        if self.server:
            self.server.forget_faults()
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            if self.state == "up" or await self._answers():
                answered_at = time.monotonic()
            if time.monotonic() - answered_at > FROZEN_AFTER_S:
                return "it has stopped answering"
            if self.server and (fault := await self.server.reason_to_replace()):
                return fault

    async def _answers(self) -> bool:
        try:
            await self._endpoint.detect()
        except Problem as problem:
            return not isinstance(problem, NoAnswer)
        return True
