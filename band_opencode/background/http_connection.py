"""An httpx transport of one HTTP/1.1 connection, which h11 speaks straight over asyncio.

httpx's own transport reaches h11 through a pool and anyio, and hands on each chunk of a stream separately. That doubles
the bridge's CPU for a turn.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable

import h11
import httpx

MAX_HEAD_BYTES = 100 * 1024
MAX_UNREAD_BYTES = 256 * 1024  # then the sender has to wait
NEXT_ADDRESS_AFTER_S = 0.25  # a host's first address may be unreachable, as with broken IPv6

_DEFAULT_PORTS = {"http": 80, "https": 443}


class HttpConnection(httpx.AsyncBaseTransport):
    """Takes one request at a time, with its body in memory. It connects when it has to, and never repeats a request.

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
            socket.send(request)
            head = await socket.read_head(timeouts.get("read"))
        except BaseException:
            socket.close()
            raise
        body = _Body(socket, timeouts.get("read"))
        return httpx.Response(head.status_code, headers=head.headers.raw_items(), stream=body, request=request)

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


class _Socket(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, origin: tuple[str, str, int]) -> None:
        self.origin = origin
        self._http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._has_news = asyncio.Event()
        self._unread_bytes = 0
        self._error: Exception | None = None
        self._idle_since: float | None = None

    # Called by asyncio

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._idle_since is not None:  # it answers nothing, so it must not be taken for the next answer
            self.close()
            return
        self._http.receive_data(data)
        self._has_news.set()
        self._unread_bytes += len(data)
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._error = error
        if error is None:
            self._http.receive_data(b"")
        self._has_news.set()

    # One exchange

    def send(self, request: httpx.Request) -> None:
        self._idle_since = None
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            events = (head, h11.Data(request.content), h11.EndOfMessage())
            self._transport.write(b"".join(self._http.send(event) or b"" for event in events))
        except h11.LocalProtocolError:
            raise httpx.LocalProtocolError("The request is not valid HTTP") from None  # h11 would quote a header

    async def read_head(self, silence_s: float | None) -> h11.Response:
        while not isinstance(event := self._next_event(), h11.Response):
            if event is h11.NEED_DATA:
                await self._wait(silence_s)
        return event

    async def read_body(self, silence_s: float | None) -> AsyncIterator[bytes]:
        """Each piece is all that has arrived. What came before an error is passed on first."""
        while True:
            arrived = bytearray()
            try:
                while isinstance(event := self._next_event(), h11.Data):
                    arrived += event.data
            except httpx.RemoteProtocolError:
                yield bytes(arrived)
                raise
            if arrived:
                yield bytes(arrived)
            if event is not h11.NEED_DATA:
                return
            await self._wait(silence_s)

    def end_exchange(self) -> None:
        is_clean = self._http.our_state is self._http.their_state is h11.DONE and not self._http.trailing_data[0]
        if is_clean and not self._transport.is_closing() and not self._transport.get_write_buffer_size():
            self._http.start_next_cycle()
            self._idle_since = time.monotonic()
            self._read_on()
        else:
            self.close()

    def is_reusable(self, keep_alive_s: float) -> bool:
        if self._idle_since is None or self._transport.is_closing():
            return False
        return time.monotonic() - self._idle_since < keep_alive_s

    def close(self) -> None:
        self._transport.abort()

    def _next_event(self) -> object:
        self._has_news.clear()
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError("The answer is cut short, or is not HTTP") from error

    async def _wait(self, silence_s: float | None) -> None:
        if self._error and not self._has_news.is_set():
            raise httpx.ReadError(str(self._error)) from self._error
        self._read_on()
        try:
            async with asyncio.timeout(silence_s):
                await self._has_news.wait()
        except TimeoutError as error:
            raise httpx.ReadTimeout("The server has gone quiet") from error

    def _read_on(self) -> None:
        if self._unread_bytes > MAX_UNREAD_BYTES and not self._transport.is_closing():
            self._transport.resume_reading()
        self._unread_bytes = 0


class _Body(httpx.AsyncByteStream):
    def __init__(self, socket: _Socket, silence_s: float | None) -> None:
        self._socket = socket
        self._silence_s = silence_s

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._socket.read_body(self._silence_s)

    async def aclose(self) -> None:
        self._socket.end_exchange()
