"""One life of the endpoint's HTTP server, in the running event loop."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

import structlog
import uvicorn

from band_opencode.tools.mcp_app import open_app
from band_opencode.tools.toolbox import Toolbox

log = structlog.get_logger()

# Longer than clients keep a connection, so that none is closed just as a call sets out on it.
KEEP_ALIVE_S = 3600


class McpServer:
    def __init__(self, listener: socket.socket, toolbox_for: Callable[[str], Toolbox | None]) -> None:
        self.port: int = listener.getsockname()[1]
        self.listener = listener
        self._descriptor = listener.fileno()
        self._started = asyncio.Event()
        self.task = asyncio.create_task(self._serve(toolbox_for), name="tool endpoint")
        self.task.add_done_callback(self._ended)

    @property
    def is_alive(self) -> bool:
        return not self.task.done() and not self.task.cancelling() and self.listener.fileno() != -1

    async def wait_until_started(self) -> None:
        await self._started.wait()
        if not self.is_alive:
            raise OSError("The tool endpoint could not be started")

    async def stop(self) -> None:
        """Calls in flight are cut."""
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _serve(self, toolbox_for: Callable[[str], Toolbox | None]) -> None:
        async with open_app(toolbox_for) as app:
            config = uvicorn.Config(
                app,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="critical",
                access_log=False,
                proxy_headers=False,
                timeout_keep_alive=KEEP_ALIVE_S,
            )
            config.load()
            server = uvicorn.Server(config)
            server.lifespan = config.lifespan_class(config)
            # Not `serve`, which takes over the process's signals and wakes ten times a second.
            await server.startup(sockets=[self.listener])
            self._started.set()
            try:
                await asyncio.Event().wait()
            finally:
                self._cut(server)

    def _cut(self, server: uvicorn.Server) -> None:
        try:
            server.servers[0].close()
        except ValueError:  # The socket was closed behind the loop's back, and the loop still watches its number.
            with contextlib.suppress(RuntimeError):
                asyncio.get_running_loop().remove_reader(self._descriptor)
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        for request in server.server_state.tasks:
            request.cancel()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.listener.close()
        self._started.set()
        if not task.cancelled():
            log.error("the tool endpoint stopped", exc_info=task.exception())
