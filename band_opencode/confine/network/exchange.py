"""Serves one connection to the proxy: a tunnel, or a single HTTP request."""

import asyncio
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from band_opencode.confine.network.dialling import END_OF_HEAD, Dialler, Refused, Streams, tunnel
from band_opencode.core import confinement
from band_opencode.core.events import HostRefused
from band_opencode.core.hosts import Destination

HEAD_TIMEOUT_S = 30
CONNECT_TIMEOUT_S = 60
IDLE_TIMEOUT_S = 900
PIECE_BYTES = 65536  # also asyncio's limit on a head

# The web tools cannot send a whole URL as the target, so theirs follows a slash. After `/check/` it is only checked.
_FIRST_LINE = re.compile(r"([A-Z-]+) (/check/|/)?([!-~]+) (HTTP/1\.[01])")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[^\r\n\0]*", re.ASCII)
_FOR_ONE_HOP = ("connection:", "keep-alive:", "proxy-", "host:", "upgrade:")
_BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


@dataclass(frozen=True, slots=True)
class Request:
    destination: Destination
    method: str = "CONNECT"
    scheme: str = "https"
    host: str = ""  # as the URL has it
    path: str = ""
    version: str = ""
    headers: tuple[str, ...] = ()
    body_bytes: int | None = 0  # None if it comes in chunks
    is_check: bool = False

    @classmethod
    def parse(cls, head: bytes) -> "Request":
        """Raises `ValueError`. It is strict, so that a company's proxy cannot find a second request in it."""
        first, *headers = head.removesuffix(END_OF_HEAD).decode("latin-1").split("\r\n")
        if not (found := _FIRST_LINE.fullmatch(first)) or not all(map(_HEADER.fullmatch, headers)):
            raise ValueError("not HTTP")
        method, prefix, target, version = found.groups()
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        if url.scheme not in ("http", "https"):
            raise ValueError("not a web address")
        destination = Destination.of(url.hostname or "", url.port or (80 if url.scheme == "http" else 443))
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        host, size = url.netloc.rpartition("@")[2], _body_bytes(headers)
        return cls(destination, method, url.scheme, host, path, version, tuple(headers), size, prefix == "/check/")


class Exchange:
    def __init__(self, client: Streams, dialler: Dialler, on_refusal: Callable[[HostRefused], object]) -> None:
        self._client, self._dialler, self._on_refusal = client, dialler, on_refusal
        self._idle = asyncio.timeout(None)
        self._speaks_http = True

    async def serve(self, forward: Destination | None) -> None:
        """With `forward`, the client takes us for that destination, and is told nothing."""
        self._speaks_http = forward is None
        with ExitStack() as stack, suppress(*_BROKEN):
            request = Request(forward) if forward else await self._read_request()
            if request and (server := await self._open(request, stack)):
                async with self._idle:
                    self._keep_alive()
                    await self._relay(request, server)

    async def _read_request(self) -> Request | None:
        try:
            async with asyncio.timeout(HEAD_TIMEOUT_S):
                return Request.parse(await self._client[0].readuntil(END_OF_HEAD))
        except (ValueError, asyncio.LimitOverrunError):
            self._answer(HTTPStatus.BAD_REQUEST, "The sandbox's proxy takes HTTP requests for a URL, and CONNECT.")
            return None

    async def _open(self, request: Request, stack: ExitStack) -> Streams | None:
        """None if the client has had its answer."""
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                return await self._connect(request, stack)
        except Refused as refused:
            self._on_refusal(refused.event)
            self._answer(HTTPStatus.FORBIDDEN, confinement.refusal(refused.event))
        except _BROKEN as error:
            # A ValueError may quote the address of the company's proxy, login and all.
            cause = (str(error) or "it took too long") if isinstance(error, OSError) else "no proper answer"
            self._answer(HTTPStatus.BAD_GATEWAY, f"The sandbox's proxy could not reach {request.destination}: {cause}.")
        return None

    async def _connect(self, request: Request, stack: ExitStack) -> Streams | None:
        route = await self._dialler.route(request.destination, request.scheme)
        if request.is_check:
            self._answer(HTTPStatus.OK, "It is allowed.")
            return None
        _, writer = server = await self._dialler.connect(route)
        stack.callback(writer.transport.abort)
        if request.scheme == "https":
            await tunnel(route, server)
        if request.method == "CONNECT":
            if self._speaks_http:
                self._client[1].write(b"HTTP/1.1 200 OK" + END_OF_HEAD)
            return server
        target, login = request.path, []
        if request.scheme == "https":
            await writer.start_tls(self._dialler.tls(), server_hostname=request.destination.host)
        elif route.company_proxy:
            target, login = f"http://{request.destination.authority}{request.path}", route.login
        first = f"{request.method} {target} {request.version}"
        writer.write(_head(first, list(request.headers), f"Host: {request.host}", *login))
        return server

    async def _relay(self, request: Request, server: Streams) -> None:
        """It lasts until the server has no more to say."""
        sending = asyncio.create_task(self._send(request, server[1]))
        try:
            if request.method != "CONNECT":
                await self._pass_on_head(server[0])
            await self._copy(server[0], self._client[1])
        finally:
            sending.cancel()

    async def _send(self, request: Request, server: asyncio.StreamWriter) -> None:
        client = self._client[0]
        with suppress(*_BROKEN):
            if request.method == "CONNECT":
                await self._copy(client, server)
                if server.can_write_eof():
                    server.write_eof()
                    return
            else:
                await self._send_body(request, server)
                await client.read(1)  # it hangs up, or begins a request that has not been checked
        server.transport.abort()

    async def _send_body(self, request: Request, server: asyncio.StreamWriter) -> None:
        client = self._client[0]
        if request.body_bytes is not None:
            await self._copy(client, server, request.body_bytes)
            return
        while (size := int((await client.readline()).partition(b";")[0], 16)) > 0:
            server.write(b"%x\r\n" % size)
            await self._copy(client, server, size)
            await client.readline()
            server.write(b"\r\n")
        while (await client.readline()).strip():  # trailers
            pass
        server.write(b"0" + END_OF_HEAD)

    async def _pass_on_head(self, server: asyncio.StreamReader) -> None:
        while (head := await server.readuntil(END_OF_HEAD))[9:10] == b"1":  # such as 100 Continue
            self._client[1].write(head)
            await self._client[1].drain()
        first, *headers = head.removesuffix(END_OF_HEAD).decode("latin-1").split("\r\n")
        self._client[1].write(_head(first, headers))

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, size: int = 2**63) -> None:
        while size and (piece := await reader.read(min(size, PIECE_BYTES))):
            size -= len(piece)
            writer.write(piece)
            await writer.drain()
            self._keep_alive()

    def _keep_alive(self) -> None:
        if not self._idle.expired():
            self._idle.reschedule(asyncio.get_running_loop().time() + IDLE_TIMEOUT_S)

    def _answer(self, status: HTTPStatus, text: str) -> None:
        if self._speaks_http:
            body = f"{text}\n".encode()
            headers = ["Content-Type: text/plain; charset=utf-8", f"Content-Length: {len(body)}"]
            self._client[1].write(_head(f"HTTP/1.1 {status.value} {status.phrase}", headers) + body)


def _head(first: str, headers: list[str], *ours: str) -> bytes:
    """A connection carries one request, since the next could be for another host."""
    kept = (line for line in headers if not line.lower().startswith(_FOR_ONE_HOP))
    return "\r\n".join([first, *ours, *kept, "Connection: close"]).encode("latin-1") + END_OF_HEAD


def _body_bytes(headers: list[str]) -> int | None:
    fields = (line.lower().partition(":") for line in headers)
    match [(name, value.strip(" \t")) for name, _, value in fields if name in ("content-length", "transfer-encoding")]:
        case []:
            return 0
        case [("content-length", size)] if size.isdecimal():
            return int(size)
        case [("transfer-encoding", "chunked")]:
            return None
    raise ValueError("the length of the body is unclear")
