"""HTTP connections to OpenCode, which all of the process's servers share."""

import asyncio
import ssl
from collections.abc import Coroutine
from functools import cache, partial
from typing import Any, TypeVar

from band_opencode.background.http_connection import HttpConnection
from band_opencode.background.http_pool import Pool

MAX_IDLE = 32
KEEP_ALIVE_S = 4

T = TypeVar("T")


class Connections:
    """Lends each request a connection of its own. No proxy variable applies, since OpenCode is on this host.

    No request waits for another, so event streams and slow calls hold nobody up. A room makes only a few requests at
    a time, which is what limits their number.
    """

    def __init__(self) -> None:
        tls = cache(ssl.create_default_context)  # it is slow to make, and seldom needed
        self.pool = Pool(partial(HttpConnection, tls, KEEP_ALIVE_S), MAX_IDLE)
        self._unfinished: set[asyncio.Task[Any]] = set()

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
        await self.pool.close_idle()
