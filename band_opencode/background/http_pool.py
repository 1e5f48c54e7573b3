"""Keeps HTTP connections open between requests, and lends each request one of its own.

One large httpx pool looks at every pair of its connections for each request, which takes more CPU than the request
does. So each transport here has one connection. Unlike a client, it keeps no cookies and follows no redirects.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import httpx


class _Idle(NamedTuple):
    transport: httpx.AsyncBaseTransport
    since: float


class Pool:
    def __init__(self, new_transport: Callable[[], httpx.AsyncBaseTransport], max_idle: int) -> None:
        self._new_transport = new_transport
        self._max_idle = max_idle
        self._idle: deque[_Idle] = deque()  # oldest first

    def take(self) -> httpx.AsyncBaseTransport:
        return self._idle.pop().transport if self._idle else self._new_transport()

    async def give_back(self, transport: httpx.AsyncBaseTransport) -> None:
        self._idle.append(_Idle(transport, time.monotonic()))
        if len(self._idle) > self._max_idle:
            await self._idle.popleft().transport.aclose()

    async def close_idle(self, for_s: float = 0) -> None:
        while self._idle and time.monotonic() - self._idle[0].since >= for_s:
            await self._idle.popleft().transport.aclose()


class Exchange:
    """Entering sends the request, and gives a response whose body is still to be read. After an error it hangs up."""

    def __init__(self, pool: Pool, request: httpx.Request) -> None:
        self._pool = pool
        self._request = request

    async def __aenter__(self) -> httpx.Response:
        self._transport = self._pool.take()
        try:
            response = await self._transport.handle_async_request(self._request)
        except BaseException:
            await self._transport.aclose()
            raise
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._body = response.stream
        return response

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if error_type:
            await self._transport.aclose()
        else:
            await self._body.aclose()
            await self._pool.give_back(self._transport)
