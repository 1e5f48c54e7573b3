"""Serving an ASGI app on loopback inside the caller's event loop, and waiting for what it does."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable
from typing import Any, Self, TypeVar

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from band_opencode.net.ports import ReservedPort

T = TypeVar("T")

HANG_UP = "standin.hang_up"
"""Key in a request's scope: a callable that cuts the request's connection without a word."""

_KEEP_ALIVE_S = 3600
_RECHECK_S = 0.05


class Host:
    """An ASGI app on a loopback port, which it keeps across `stop` and `start`."""

    def __init__(self, app: ASGIApp) -> None:
        self._reserved = ReservedPort()
        self.port = self._reserved.number
        self._app = app
        self._server: uvicorn.Server | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        if self._server:
            return
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            http="h11",
            ws="websockets-sansio",
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
        config.load()
        logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)
        # asyncio turns on TCP_NODELAY only for sockets that name their protocol.
        listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", self.port))
        # `startup` rather than `serve`, which would take over the process's signal handlers.
        self._server = uvicorn.Server(config)
        self._server.lifespan = config.lifespan_class(config)
        await self._server.startup(sockets=[listener])

    async def stop(self) -> None:
        """Close the port and cut every open connection, as a crash would."""
        server, self._server = self._server, None
        if not server:
            return
        for listener in server.servers:
            listener.close()
        for _ in range(3):  # A connection accepted just now needs a few turns of the loop to be registered.
            await asyncio.sleep(0)
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)
        handlers = list(server.server_state.tasks)
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[HANG_UP] = lambda: self._hang_up(scope["client"])
        try:
            await self._app(scope, receive, send)
        except Exception as error:  # uvicorn's log is off, and a bug in the app must still be seen.
            asyncio.get_running_loop().call_exception_handler({"message": "A request failed", "exception": error})
            raise

    def _hang_up(self, client: Any) -> None:
        for connection in list(self._server.server_state.connections) if self._server else ():
            if connection.transport.get_extra_info("peername") == client:
                connection.transport.abort()


class Changes:
    """Lets a caller wait for a condition on state that someone else changes."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def until(self, predicate: Callable[[], T | None], timeout: float = 30) -> T:
        """Return the predicate's first truthy value, or raise `TimeoutError`."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + timeout
        while not (value := predicate()):
            if clock() >= deadline:
                raise TimeoutError(f"The condition was still false after {timeout:g} s")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_S):
                    await self._changed.wait()
        return value
