"""An `opencode serve` of either version. Which one it is, is found out at first and whenever it comes back."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakSet

import structlog

from band_opencode.background.tasks import Tasks
from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.jobs import Job
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Observation
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.core.status import LinkState
from band_opencode.runtimes.api1 import api as api1
from band_opencode.runtimes.api1 import recovery
from band_opencode.runtimes.api1 import server as server1
from band_opencode.runtimes.http.client import PROBE_TIMEOUT_S, NoAnswer, WrongVersion
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.protocol import RoomContext
from band_opencode.runtimes.serve1 import runtime as runtime1
from band_opencode.runtimes.serve2 import api as api2
from band_opencode.runtimes.serve2 import runtime as runtime2
from band_opencode.runtimes.serve2 import server as server2

log = structlog.get_logger()

CHECK_EVERY_S = 1
FIRST_CHECK_AFTER_S = 0.1
FROZEN_AFTER_S = 45

Api = api1.Api | api2.Api
Server = server1.Server | server2.Server
Runtime = runtime1.ServeRuntime | runtime2.ServeRuntime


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


class Serving:
    """Makes the runtime of each room on one server. `run` has to be running."""

    def __init__(
        self,
        endpoint: Endpoint,
        secrets: Secrets,
        release_after_s: float,
        on_reconnect: Callable[[], None] = lambda: None,
    ) -> None:
        self.server: Server | None = None
        self._endpoint = endpoint
        self._secrets = secrets
        self._release_after_s = release_after_s
        self._on_reconnect = on_reconnect
        self._tasks = Tasks()  # those of `server`
        self._rooms: WeakSet[ServedRoom] = WeakSet()
        self._has_answered = asyncio.Event()
        self._failure: str | None = None  # of the last check, while there is no `server`

    def __call__(self, context: RoomContext) -> "ServedRoom":
        room = ServedRoom(self, context)
        self._rooms.add(room)
        room.move_to(self._open_room(context))
        return room

    @property
    def state(self) -> LinkState:
        return self.server.stream.state if self.server else "down" if self._failure else "connecting"

    @property
    def stuck_directories(self) -> tuple[str, ...]:
        known = self.server.api.directories if isinstance(self.server, server1.Server) else {}
        return tuple(sorted({instance.directory for instance, health in known.items() if health.is_stuck}))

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
        await self._tasks.close()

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
        old_tasks, self._tasks = self._tasks, Tasks()
        if api and self._has_answered.is_set():
            self._on_reconnect()
        self._has_answered.set()
        self.server = None
        if isinstance(api, api1.Api):
            self.server = server1.Server(api, self._secrets, self._on_reconnect)
            self._tasks.supervise("opencode's failing directories", partial(recovery.retry_failing_directories, api))
        elif api:
            self.server = server2.Server(api, self._secrets, self._on_reconnect)
        if self.server:
            self._tasks.supervise("opencode's event stream", self.server.stream.run)
        for room in self._rooms:
            room.move_to(self._open_room(room.context))
        await old_tasks.close()

    def _open_room(self, context: RoomContext) -> Runtime | None:
        if isinstance(self.server, server1.Server):
            return runtime1.ServeRuntime(self.server, self._tasks, self._release_after_s, context)
        if self.server:
            return runtime2.ServeRuntime(self.server, self._tasks, self._release_after_s, context)
        return None

    async def until_it_needs_replacing(self) -> str:
        """For a process of our own that has just started. Returns the reason."""
        answered_at = time.monotonic()
        if isinstance(self.server, server1.Server):
            self.server.api.directories.clear()
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            if self.state == "up" or await self._answers():
                answered_at = time.monotonic()
            if time.monotonic() - answered_at > FROZEN_AFTER_S:
                return "it has stopped answering"
            if isinstance(self.server, server1.Server) and (fault := await recovery.reason_to_replace(self.server.api)):
                return fault

    async def _answers(self) -> bool:
        try:
            await self._endpoint.detect()
        except Problem as problem:
            return not isinstance(problem, NoAnswer)
        return True


class ServedRoom:
    """Passes each call on to the runtime for the version that the server has now."""

    def __init__(self, serving: Serving, context: RoomContext) -> None:
        self.context = context
        self._serving = serving
        self._runtime: Runtime | None = None
        self._watched: Session | None = None

    @property
    def server(self) -> Server | None:
        return self._serving.server

    def move_to(self, runtime: Runtime | None) -> None:
        self._runtime = runtime
        if runtime and self._watched:
            runtime.watch(self._watched)

    async def _current(self) -> Runtime:
        await self._serving.check()
        if self._runtime is None:
            raise Unreachable("OpenCode is being replaced.")
        return self._runtime

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        return await (await self._current()).prepare(session, choices)

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        self._watched = None
        await (await self._current()).send(session, prompt, files)

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        self._watched = None
        return await (await self._current()).observe(session, prompt_id)

    async def steer(self, session: Session, prompt: Prompt) -> None:
        await (await self._current()).steer(session, prompt)

    async def answer(self, session: Session, answer: Answer) -> None:
        await (await self._current()).answer(session, answer)

    async def abort(self, session: Session) -> None:
        await (await self._current()).abort(session)

    async def perform(self, job: Job) -> object:
        return await (await self._current()).perform(job)

    def release(self) -> None:
        if self._runtime:
            self._runtime.release()

    def watch(self, session: Session | None) -> None:
        self._watched = session
        if self._runtime:
            self._runtime.watch(session)
