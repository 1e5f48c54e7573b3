"""HTTP connections to OpenCode, which all of the process's servers share."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, TypeVar

import httpx

from band_opencode.background.http_connection import HttpConnection

MAX_IDLE = 32
KEEP_ALIVE_S = 4

T = TypeVar("T")


class Connections:
    """Lends each request a connection of its own. No proxy variable applies, since OpenCode is on this host.

    No request waits for another, so event streams and slow calls hold nobody up. A room makes only a few requests at
    a time, which is what limits their number.
    """

    def __init__(self) -> None:
        self._tls = cache(ssl.create_default_context)  # it is slow to make, and seldom needed
        self._idle: list[HttpConnection] = []
        self._unfinished: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[httpx.AsyncBaseTransport]:
        connection = self._idle.pop() if self._idle else HttpConnection(self._tls, KEEP_ALIVE_S)
        try:
            yield connection
        except BaseException:
            await connection.aclose()
            raise
        self._idle.append(connection)
        if len(self._idle) > MAX_IDLE:
            await self._idle.pop(0).aclose()

    async def see_through(self, call: Coroutine[Any, Any, T]) -> T:
        """The call goes on to its answer or its deadline, even if the caller is cancelled."""
        task = asyncio.create_task(call)
        self._unfinished.add(task)
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._unfinished.discard(task)
        if not task.cancelled():
            task.exception()  # nobody may be left to read it

    async def aclose(self) -> None:
        for task in self._unfinished:
            task.cancel()
        await asyncio.gather(*self._unfinished, return_exceptions=True)
        while self._idle:
            await self._idle.pop().aclose()
