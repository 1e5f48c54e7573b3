"""An httpx transport of one HTTP/1.1 connection, straight over asyncio. httptools parses the answers.

httpx's own transport goes through a pool, anyio and a parser in Python, and hands on each chunk of a stream
separately. That more than doubles the bridge's CPU for a turn.
"""

import asyncio
import re
import ssl
import time
from collections.abc import Callable
from typing import Self

import httptools
import httpx

MAX_HEAD_BYTES = 100 * 1024
MAX_UNREAD_BYTES = 256 * 1024  # then the sender has to wait
NEXT_ADDRESS_AFTER_S = 0.25  # a host's first address may be unreachable, as with broken IPv6

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x1f\x7f]")


class HttpConnection(httpx.AsyncBaseTransport):
    """Takes one request at a time, not HEAD, with its body in memory. It connects as needed and repeats nothing.

    Of httpx's timeouts it keeps `connect` and `read`. A `ConnectError` or `ConnectTimeout` means that nothing was sent.
    """

    def __init__(self, tls: Callable[[], ssl.SSLContext], keep_alive_s: float) -> None:
        self._tls = tls
        self._keep_alive_s = keep_alive_s
        self._socket: _Socket | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions.get("timeout", {})
        socket = await self._connect(request.url, timeouts.get("connect"))
        try:
            return await socket.ask(request, timeouts.get("read"))
        except BaseException:
            socket.close()
            raise

    async def aclose(self) -> None:
        if self._socket:
            self._socket.close()

    async def _connect(self, url: httpx.URL, timeout_s: float | None) -> "_Socket":
        if url.scheme not in _DEFAULT_PORTS:
            raise httpx.UnsupportedProtocol("The address must begin with http:// or https://")
        origin = (url.scheme, url.raw_host.decode(), _DEFAULT_PORTS[url.scheme] if url.port is None else url.port)
        if self._socket and self._socket.origin == origin and self._socket.is_reusable(self._keep_alive_s):
            return self._socket
        await self.aclose()
        scheme, host, port = origin
        try:
            async with asyncio.timeout(timeout_s):
                _, socket = await asyncio.get_running_loop().create_connection(
                    lambda: _Socket(origin),
                    host,
                    port,
                    ssl=self._tls() if scheme == "https" else None,
                    happy_eyeballs_delay=NEXT_ADDRESS_AFTER_S,
                )
        except TimeoutError as error:
            raise httpx.ConnectTimeout("No connection in time") from error
        except (OSError, OverflowError, UnicodeError) as error:
            raise httpx.ConnectError(str(error)) from error
        self._socket = socket
        return socket


class _Answer:
    """What has arrived of one answer. httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self.status: int | None = None  # once the head is whole
        self.headers: list[tuple[bytes, bytes]] = []
        self.unread = bytearray()
        self.is_whole = False
        self.allows_another = False
        self.error: httpx.TransportError | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._framing_bytes = 0  # since the last of the body

    def feed(self, data: bytes) -> None:
        self._framing_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.error = httpx.RemoteProtocolError("The answer is not HTTP")
        if self._framing_bytes > MAX_HEAD_BYTES:
            self.error = httpx.RemoteProtocolError("The answer's headers are too long")

    def end(self, error: Exception | None) -> None:
        """The connection is gone, which is how a body of no stated length ends."""
        has_length = any(name.lower() in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
        if error:
            self.error = httpx.ReadError(str(error))
        elif self.status and not has_length and not self.error:
            self.is_whole = True
        else:
            self.error = self.error or httpx.RemoteProtocolError("The answer is cut short")

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("A second answer")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status is None:
            self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # the others are interim
            self.status, self.allows_another, self._framing_bytes = status, self._parser.should_keep_alive(), 0

    def on_body(self, data: bytes) -> None:
        self.unread += data
        self._framing_bytes = 0

    def on_message_complete(self) -> None:
        self.is_whole = self.status is not None


class _Socket(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, origin: tuple[str, str, int]) -> None:
        self.origin = origin
        self._answer: _Answer | None = None  # None between requests
        self._has_news: asyncio.Future[bool] | None = None
        self._idle_since = time.monotonic()

    # Called by asyncio

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._answer is None:  # it answers nothing, so it must not be taken for the next answer
            self.close()
            return
        self._answer.feed(data)
        self._wake()
        if self._answer.error:
            self.close()
        elif len(self._answer.unread) > MAX_UNREAD_BYTES:
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer:
            self._answer.end(error)
        self._wake()

    # One exchange

    async def ask(self, request: httpx.Request, silence_s: float | None) -> httpx.Response:
        if self._transport.is_closing():
            raise httpx.RemoteProtocolError("The server hung up at once")
        answer = self._answer = _Answer()
        assert isinstance(request.stream, httpx.ByteStream)
        self._transport.write(b"".join([_head_of(request), *request.stream]))
        while answer.status is None:
            await self._wait(answer, silence_s)
        body = _Body(self, answer, silence_s)
        response = httpx.Response(answer.status, headers=answer.headers, stream=body, request=request)
        response.headers.encoding = "latin-1"  # or httpx decodes every header to guess it
        return response

    def is_reusable(self, keep_alive_s: float) -> bool:
        is_idle = self._answer is None and not self._transport.is_closing()
        return is_idle and time.monotonic() - self._idle_since < keep_alive_s

    def close(self) -> None:
        self._transport.abort()

    async def next_piece(self, answer: _Answer, silence_s: float | None) -> bytes:
        """All that has arrived of the body since the last piece. Empty at its end."""
        while not answer.unread and not answer.is_whole:
            await self._wait(answer, silence_s)
        piece, answer.unread = bytes(answer.unread), bytearray()
        if len(piece) > MAX_UNREAD_BYTES and not self._transport.is_closing():
            self._transport.resume_reading()
        return piece

    async def _wait(self, answer: _Answer, silence_s: float | None) -> None:
        if answer.error:
            raise answer.error
        loop = asyncio.get_running_loop()
        self._has_news = loop.create_future()
        timer = None if silence_s is None else loop.call_later(silence_s, self._wake, False)
        try:
            if not await self._has_news:
                raise httpx.ReadTimeout("The server has gone quiet")
        finally:
            if timer:
                timer.cancel()

    def _wake(self, has_news: bool = True) -> None:
        if self._has_news and not self._has_news.done():
            self._has_news.set_result(has_news)

    def end_exchange(self, answer: _Answer) -> None:
        is_clean = answer.is_whole and answer.allows_another and not answer.unread
        if is_clean and not self._transport.is_closing() and not self._transport.get_write_buffer_size():
            self._answer, self._idle_since = None, time.monotonic()
        else:
            self.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, socket: _Socket, answer: _Answer, silence_s: float | None) -> None:
        self._socket = socket
        self._answer = answer
        self._silence_s = silence_s

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if piece := await self._socket.next_piece(self._answer, self._silence_s):
            return piece
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._socket.end_exchange(self._answer)


def _head_of(request: httpx.Request) -> bytes:
    lines = [b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path), *map(b": ".join, request.headers.raw)]
    if _CONTROL_CHARACTER.search(b"".join(lines)):
        raise httpx.LocalProtocolError("A header has a line break, or another control character")
    return b"\r\n".join([*lines, b"", b""])
