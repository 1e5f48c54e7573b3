"""Making httpx requests and reading their responses, without the steps that only other callers need."""

from collections.abc import AsyncIterable, Mapping
from functools import lru_cache

import httpx

_parsed = lru_cache(maxsize=256)(httpx.URL)  # each turn uses the same few addresses


def build_request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeouts: Mapping[str, float | None]
) -> httpx.Request:
    address = _parsed(url)
    lines = [(b"Host", address.netloc), *((name.encode(), value.encode()) for name, value in headers.items())]
    if body is not None or method in ("POST", "PUT", "PATCH"):
        lines.append((b"Content-Length", b"%d" % len(body or b"")))
    stream = httpx.ByteStream(body or b"")
    return httpx.Request(method, address, headers=lines, stream=stream, extensions={"timeout": timeouts})


def body_of(response: httpx.Response) -> AsyncIterable[bytes]:
    """Its pieces as they arrive. They pass through httpx's decoders only if they are compressed."""
    if "Content-Encoding" in response.headers:
        return response.aiter_bytes()
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return response.stream


async def read_at_most(response: httpx.Response, max_bytes: int) -> bytes | None:
    """The whole body, or None if there is more than `max_bytes` of it."""
    body = bytearray()
    async for piece in body_of(response):
        body += piece
        if len(body) > max_bytes:
            return None
    return bytes(body)
