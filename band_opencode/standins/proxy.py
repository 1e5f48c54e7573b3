"""A proxy to put between the bridge and OpenCode, for faults in requests and in the event stream."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, Self

import httpx
from httpx_sse import EventSource
from starlette.requests import Request
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from band_opencode.standins.faults import Faults
from band_opencode.standins.hosting import HANG_UP, Host

Event = dict[str, Any]

STREAM_PATHS = ("/event", "/global/event", "/api/event")
SIGNS_OF_LIFE = ("server.connected", "server.heartbeat")
HOP_HEADERS = (b"connection", b"keep-alive", b"transfer-encoding")
MAX_UNSENT_EVENTS = 100_000
TIMEOUT = httpx.Timeout(600, connect=5)


@dataclass(eq=False)
class _Stream:
    unsent: asyncio.Queue[Event | None]  # None ends the stream cleanly
    hang_up: Callable[[], None]

    def put(self, event: Event | None) -> None:
        if self.unsent.full():
            self.hang_up()
        else:
            self.unsent.put_nowait(event)


class FaultProxy:
    """Forwards everything untouched until told otherwise.

    Events are given and taken as they are on the wire: on `/global/event`, the event proper is under `payload`.
    To accept a prompt and never run it: `faults.fail("POST", "/prompt_async", 204, body="")`.
    """

    def __init__(self, target_url: str) -> None:
        self.faults = Faults(self._forward)
        self.refuse_streams = False  # new streams get a 503
        self.mute_streams = False  # only signs of life get through; other events are lost
        self.rewrite_event: Callable[[Event], list[Event]] | None = None  # returns what to send instead
        self.on_event: Callable[[Event], object] | None = None  # sees what OpenCode sent, before muting or rewriting
        self._target_url = target_url
        self._streams: set[_Stream] = set()
        self._host = Host(self.faults)
        # A connection that was kept alive would fail once after the target restarts: a fault nobody asked for.
        self._upstream = httpx.AsyncHTTPTransport(limits=httpx.Limits(max_keepalive_connections=0), trust_env=False)

    async def __aenter__(self) -> Self:
        await self._host.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._host.stop()
        await self._upstream.aclose()

    @property
    def url(self) -> str:
        return self._host.url

    @property
    def streams(self) -> int:
        return len(self._streams)

    def drop_streams(self) -> None:
        """Cut every open event stream."""
        while self._streams:
            self._streams.pop().hang_up()

    def inject(self, event: Event) -> None:
        """Send `event` on every open stream, muted or not."""
        for stream in self._streams:
            stream.put(event)

    async def _forward(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._relay_socket(WebSocket(scope, receive, send))
            return
        is_stream = scope["path"] in STREAM_PATHS
        if is_stream and self.refuse_streams:
            await PlainTextResponse("Event streams are refused", 503)(scope, receive, send)
            return
        try:
            answer = await self._upstream.handle_async_request(await self._upstream_request(scope, receive))
        except httpx.TransportError:
            await PlainTextResponse("The target is not answering", 502)(scope, receive, send)
            return
        relay = self._relay_events if is_stream and answer.is_success else _relay_bytes
        async with aclosing(answer), aclosing(relay(answer, scope[HANG_UP])) as body:
            response = StreamingResponse(body, answer.status_code)
            response.raw_headers = _end_to_end(answer.headers.raw)
            await response(scope, receive, send)

    async def _relay_socket(self, client: WebSocket) -> None:
        """For OpenCode's terminals. Either side's end closes the other."""
        url = f"{self._target_url.replace('http', 'ws', 1)}{client.url.path}?{client.url.query}"
        login = {name: value for name, value in client.headers.items() if name == "authorization"}

        async def pass_on_input() -> None:
            with suppress(WebSocketException):
                async for text in client.iter_text():
                    await target.send(text)
            await target.close()

        with suppress(OSError, WebSocketException, WebSocketDisconnect, RuntimeError):
            async with connect(url, additional_headers=login, proxy=None, max_size=None) as target:
                await client.accept()
                passing_on = asyncio.create_task(pass_on_input())
                try:
                    async for frame in target:
                        await (client.send_text(frame) if isinstance(frame, str) else client.send_bytes(frame))
                finally:
                    passing_on.cancel()
        with suppress(RuntimeError, WebSocketDisconnect):  # the client has gone already
            await client.close()

    async def _upstream_request(self, scope: Scope, receive: Receive) -> httpx.Request:
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        return httpx.Request(
            scope["method"],
            self._target_url,
            headers=_end_to_end(scope["headers"]),
            content=await Request(scope, receive).body(),
            extensions={"target": target, "timeout": TIMEOUT.as_dict()},
        )

    async def _relay_events(self, answer: httpx.Response, hang_up: Callable[[], None]) -> AsyncGenerator[bytes, None]:
        stream = _Stream(asyncio.Queue(MAX_UNSENT_EVENTS), hang_up)
        self._streams.add(stream)
        reader = asyncio.create_task(self._read_events(answer, stream))
        try:
            while (event := await stream.unsent.get()) is not None:
                yield f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")
            await reader  # raises what a callback raised
        finally:
            self._streams.discard(stream)
            reader.cancel()

    async def _read_events(self, answer: httpx.Response, stream: _Stream) -> None:
        try:
            async for frame in EventSource(answer).aiter_sse():
                for event in self._passed_on(frame.json()):
                    stream.put(event)
        except httpx.TransportError:
            stream.hang_up()
        finally:
            stream.put(None)

    def _passed_on(self, event: Event) -> list[Event]:
        if self.on_event:
            self.on_event(event)
        if self.mute_streams and event.get("payload", event)["type"] not in SIGNS_OF_LIFE:
            return []
        return self.rewrite_event(event) if self.rewrite_event else [event]


async def _relay_bytes(answer: httpx.Response, hang_up: Callable[[], None]) -> AsyncGenerator[bytes, None]:
    try:
        async for chunk in answer.aiter_raw():
            yield chunk
    except httpx.TransportError:
        hang_up()


def _end_to_end(headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in HOP_HEADERS]
