"""HTTP connections to OpenCode, which all of the process's servers share."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx

MAX_IDLE = 32
KEEP_ALIVE_S = 4

T = TypeVar("T")


class Connections:
    """Lends each request an httpx client with one connection.

    No request waits for another, so event streams and slow calls hold nobody up. A room makes only a few requests at
    a time, which is what limits their number. One big httpx pool would cost more CPU with every connection in it, and
    it keeps for good a connection whose request is cancelled just after connecting.
    """

    def __init__(self) -> None:
        self._tls = ssl.create_default_context()  # too slow to make for each client
        self._idle: list[httpx.AsyncClient] = []
        self._unfinished: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[httpx.AsyncClient]:
        """The client has no deadlines of its own, and does not follow redirects."""
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            yield client
        except BaseException:
            await client.aclose()
            raise
        self._idle.append(client)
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

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            verify=self._tls,
            trust_env=False,  # OpenCode is on this host, so no proxy variable applies
            timeout=None,
            limits=httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_S),
        )
