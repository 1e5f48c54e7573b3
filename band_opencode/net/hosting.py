"""Serves an ASGI app inside the running event loop."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from starlette.types import ASGIApp

# Longer than clients keep a connection, so that none is closed just as a request sets out on it.
KEEP_ALIVE_S = 3600


@asynccontextmanager
async def serving(app: ASGIApp, *listeners: socket.socket) -> AsyncIterator[None]:
    """Leaving closes the listeners and cuts the requests in flight."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        http="h11",  # if httptools is installed, uvicorn would take it, and have no limit on headers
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
