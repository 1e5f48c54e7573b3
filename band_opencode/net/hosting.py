"""Serves an ASGI app inside the running event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

# Longer than clients keep a connection, so that none is closed just as a request sets out on it.
KEEP_ALIVE_S = 3600
MAX_IDLE_CONNECTIONS = 200
MAX_IDLE_S = 10


class _WithIdleLimits(H11Protocol):
    """A connection is idle until its request's headers have come. Past the limit, the oldest makes room."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.made_at = self.loop.time()
        self.loop.call_later(MAX_IDLE_S, self._close_if_idle)
        idle = [each for each in self.connections if isinstance(each, _WithIdleLimits) and each._is_idle]
        if len(idle) > MAX_IDLE_CONNECTIONS:
            min(idle, key=lambda each: each.made_at).transport.abort()

    def on_response_complete(self) -> None:
        self.transport.close()
        super().on_response_complete()

    @property
    def _is_idle(self) -> bool:
        return self.cycle is None and not self.transport.is_closing()

    def _close_if_idle(self) -> None:
        if self._is_idle:
            self.transport.abort()


@asynccontextmanager
async def serving(app: ASGIApp, *listeners: socket.socket, is_public: bool = False) -> AsyncIterator[None]:
    """Leaving closes the listeners and cuts the requests in flight. A public one takes one request a connection."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        http=_WithIdleLimits if is_public else "h11",  # uvicorn would take httptools, which has no limit on headers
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
    await server.startup(sockets=list(listeners))
    try:
        yield
    finally:
        for accepting in server.servers:
            accepting.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        for request in server.server_state.tasks:
            request.cancel()
