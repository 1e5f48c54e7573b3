"""Keeps connections to Band open between requests, and lends each request one of its own.

One large httpx pool looks over all of its connections again and again, which keeps a core busy for minutes when
thousands of rooms start. So each httpx transport here has one connection.
"""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx

from band_opencode.net.http import exchange


class _Idle(NamedTuple):
    transport: httpx.AsyncBaseTransport
    since: float


class Pool:
    def __init__(self, new_transport: Callable[[], httpx.AsyncBaseTransport]) -> None:
        self._new_transport = new_transport
        self._idle: deque[_Idle] = deque()  # oldest first

    @asynccontextmanager
    async def exchange(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """Sends the request, and gives a response whose body is still to be read. After an error it hangs up."""
        transport = self._idle.pop().transport if self._idle else self._new_transport()
        try:
            async with exchange(transport, request) as response:
                yield response
        except BaseException:
            await transport.aclose()
            raise
        self._idle.append(_Idle(transport, time.monotonic()))

    async def close_idle(self, for_s: float = 0) -> None:
        while self._idle and time.monotonic() - self._idle[0].since >= for_s:
            await self._idle.popleft().transport.aclose()
