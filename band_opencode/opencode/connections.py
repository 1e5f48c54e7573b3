"""HTTP connections to OpenCode, which all of the process's servers share."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from band_opencode.net.http import exchange

KEEP_ALIVE_S = 4

T = TypeVar("T")


class Connections:
    """Lends each request a connection of its own. No proxy variable applies, since OpenCode is on this host.

    No request waits for another, so event streams and slow calls hold nobody up. A room makes only a few requests at
    a time, which is what limits their number.
    """

    def __init__(self) -> None:
        # With httpx's own transport, the event stream and the calls of a turn take about twice the CPU.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_S)
        self._transport = AiohttpTransport(verify=ssl.create_default_context(), limits=limits)
        self._unfinished: set[asyncio.Task[Any]] = set()

    @asynccontextmanager
    async def exchange(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Sends the request, and gives a response whose body is still to be read."""
        try:
            async with exchange(self._transport, request) as response:
                yield response
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:  # httpx-aiohttp lets these through
            raise httpx.RemoteProtocolError("The answer is not HTTP") from error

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
        await self._transport.aclose()
