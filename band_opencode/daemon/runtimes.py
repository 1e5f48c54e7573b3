"""Picks the runtime that a room's policy names, and opens each when it is first needed."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial

from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import LinkState
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.pool import Pool
from band_opencode.opencode.process.private_server import PrivateServer
from band_opencode.opencode.protocol import RoomContext, RoomRuntime, RuntimeFactory
from band_opencode.opencode.serving import Endpoint, Serving
from band_opencode.settings import Settings
from band_opencode.tasks import Tasks

PRIVATE_START_WAIT_S = 30


def configured_endpoint(connections: Connections, settings: Settings) -> Endpoint:
    """The shared server that the operator runs."""
    opencode = settings.opencode
    password = opencode.password.get_secret_value() if opencode.password else None
    return Endpoint(connections, opencode.base_url, opencode.username, password)


class Runtimes:
    def __init__(
        self, settings: Settings, secrets: Secrets, on_reconnect: Callable[[], None], *, private_server: bool
    ) -> None:
        """With `private_server`, the shared server is our own child and not the configured one."""
        self._settings = settings
        self._secrets = secrets
        self._on_reconnect = on_reconnect
        self._has_private_server = private_server
        self._opened: dict[str, RuntimeFactory] = {}  # by their name in the config
        self._shared_server: Serving | None = None
        self._connections = Connections()
        self._tasks = Tasks()
        self._cleanup = AsyncExitStack()
        self._cleanup.push_async_callback(self._connections.aclose)
        self._cleanup.push_async_callback(self._close_shared_server)
        self._cleanup.push_async_callback(self._tasks.close)
        self._pool = Pool(settings.acp.max_processes, settings.acp.idle_timeout_s)  # for rooms' own processes
        self._cleanup.push_async_callback(self._pool.close)

    @property
    def shared_server_state(self) -> LinkState:
        return self._shared_server.state if self._shared_server else "off"

    @property
    def stuck_directories(self) -> tuple[str, ...]:
        server = self._shared_server.server if self._shared_server else None
        return server.stuck_directories if server else ()

    def prepare_for(self, settings: Settings) -> None:
        """Open what these settings need, so that a faulty set-up shows before any room depends on it."""
        has_children = any(name != "serve" or self._has_private_server for name in self._opened)
        now_secret = self._settings.child_environment().keys() - settings.child_environment().keys()
        if has_children and now_secret:
            raise SetupError(
                f"OpenCode was started with {', '.join(sorted(now_secret))}, where the model could read a key. "
                "That needs a restart."
            )
        self._settings = settings
        self.open(policy.runs_on for policy in settings.policies)

    def open(self, names: Iterable[str]) -> None:
        """Open those that are not open yet. Raises `SetupError` for one that cannot work until a person acts."""
        wanted = set(names) - set(self._opened)
        for name, open_runtime in (
            ("serve", self._open_serve),
            ("acp", self._open_acp),
            ("confined", self._open_confined),
        ):
            if name in wanted:
                self._opened[name] = open_runtime()

    def for_room(self, context: RoomContext) -> RoomRuntime:
        """Raises `Problem` if the room's runtime cannot be opened, which is no reason to stop the other rooms."""
        try:
            self.open([context.policy.runs_on])
        except SetupError as error:
            raise Problem(str(error)) from error
        return self._opened[context.policy.runs_on](context)

    async def why_rooms_cannot_be_confined(self) -> list[str]:
        """Empty if they can, or none has to be. The other rooms work either way."""
        if any(policy.is_confined for policy in self._settings.policies):
            from band_opencode.confine import bubblewrap

            try:
                await bubblewrap.check(self._settings.child_environment())
            except bubblewrap.CannotConfine as problem:
                return [f"Some rooms have to run in a sandbox, and I cannot make one. {problem.cause} {problem.cure}"]
        return []

    async def wait_for_private_server(self) -> None:
        """Give it time to start, or rooms with a backlog would be told that OpenCode is down."""
        if self._has_private_server and self._shared_server:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._shared_server.until_connected(), PRIVATE_START_WAIT_S)

    async def aclose(self) -> None:
        await self._cleanup.aclose()

    async def _close_shared_server(self) -> None:
        if self._shared_server:
            await self._shared_server.aclose()

    def _open_serve(self) -> RuntimeFactory:
        private = PrivateServer(self._settings.child_environment()) if self._has_private_server else None
        if private:
            self._secrets.add(private.password)
            endpoint = Endpoint(self._connections, private.url, private.username, private.password)
        else:
            endpoint = configured_endpoint(self._connections, self._settings)
        idle_s = self._settings.opencode.worktree_idle_s
        serving = self._shared_server = Serving(endpoint, self._secrets, idle_s, self._on_reconnect)
        self._tasks.supervise("opencode's version", serving.run)
        if private:
            self._tasks.supervise("opencode serve", partial(private.run, serving.until_it_needs_replacing))
        return serving.for_room

    def _open_acp(self) -> RuntimeFactory:
        # Imported here because the protocol's models take a second to load.
        from band_opencode.opencode.acp.launcher import Launcher
        from band_opencode.opencode.acp.runtime import AcpRuntime

        settings = self._settings
        launcher = Launcher(self._connections, self._secrets, settings.child_environment(), settings.state_dir / "acp")
        return partial(AcpRuntime, launcher, self._pool)

    def _open_confined(self) -> RuntimeFactory:
        from band_opencode.confine.host import Confinement  # it needs Linux, and few set-ups need it

        shared = None if self._has_private_server else configured_endpoint(self._connections, self._settings)
        confinement = Confinement(
            lambda: self._settings, self._connections, self._secrets, self._pool, self._tasks, shared
        )
        self._cleanup.push_async_callback(confinement.aclose)
        return confinement.for_room
