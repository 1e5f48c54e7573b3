"""Sends requests straight through an httpx transport. Unlike a client, that keeps no cookies."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx


@asynccontextmanager
async def exchange(transport: httpx.AsyncBaseTransport, request: httpx.Request) -> AsyncIterator[httpx.Response]:
    """Sends the request, and gives a response whose body is still to be read. It follows no redirect."""
    async with aclosing(await transport.handle_async_request(request)) as response:
        response.request = request
        yield response


async def read_at_most(response: httpx.Response, max_bytes: int) -> bytes | None:
    """The whole body, or None if there is more than `max_bytes` of it."""
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > max_bytes:
            return None
    return bytes(body)
