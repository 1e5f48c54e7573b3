"""Network trouble on demand, as ASGI middleware."""

import asyncio
import json
import re
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from band_opencode.standins.hosting import HANG_UP

MAX_LOGGED_REQUESTS = 10_000
MAX_LOGGED_BODY_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    method: str
    path: str
    query: str
    at: float
    body: Any
    """The parsed JSON; None when there is none, or too much of it."""


@dataclass(kw_only=True, eq=False)
class _Rule:
    method: str
    path_regex: str
    times: int | None = None
    containing: str = ""


@dataclass(kw_only=True, eq=False)
class _Failure(_Rule):
    response: Response


@dataclass(kw_only=True, eq=False)
class Hold(_Rule):
    """Keeps matching requests waiting until `release`."""

    waiting: int = 0
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self) -> None:
        self.times = 0
        self._released.set()

    async def wait(self) -> None:
        self.waiting += 1
        try:
            await self._released.wait()
        finally:
            self.waiting -= 1


R = TypeVar("R", bound=_Rule)


def _take(rules: list[R], request: LoggedRequest) -> R | None:
    """Use up one go of the oldest rule that matches."""
    rules[:] = [rule for rule in rules if rule.times != 0]
    for rule in rules:
        if (
            rule.method.upper() in ("*", request.method)
            and re.search(rule.path_regex, request.path)
            and (not rule.containing or rule.containing in str(request.body))
        ):
            if rule.times is not None:
                rule.times -= 1
            return rule
    return None


def _parse(body: bytes) -> Any:
    try:
        return json.loads(body) if 0 < len(body) <= MAX_LOGGED_BODY_BYTES else None
    except ValueError:
        return None


class Faults:
    """Wraps an app served by a `Host`.

    A rule takes a method, or `*` for any, and a pattern that is searched for in the path. `times=None` lasts
    until `heal`. A WebSocket upgrade counts as a GET that can be failed, or held before it is carried out.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.latency_s = 0.0
        """A whole round trip: half is spent before the request is carried out, half after."""
        self.requests: deque[LoggedRequest] = deque(maxlen=MAX_LOGGED_REQUESTS)
        self.request_count = 0
        self._app = app
        self._failures: list[_Failure] = []
        self._losses: list[_Rule] = []
        self._request_holds: list[Hold] = []
        self._response_holds: list[Hold] = []

    def fail(
        self,
        method: str,
        path_regex: str,
        status: int,
        times: int | None = 1,
        retry_after: float | None = None,
        body: Any = None,
        headers: dict[str, str] | None = None,
        containing: str = "",
    ) -> None:
        """Answer with `status` instead of carrying the request out. A string body goes as text, others as JSON.

        With `containing`, only requests that have that text in their body are failed.
        """
        if body is None:
            body = {"error": {"code": "injected_fault", "message": f"Injected {status}", "request_id": "standin"}}
        if retry_after is not None:
            headers = {**(headers or {}), "Retry-After": f"{retry_after:g}"}
        response = (PlainTextResponse if isinstance(body, str) else JSONResponse)(body, status, headers)
        self._failures.append(
            _Failure(method=method, path_regex=path_regex, times=times, containing=containing, response=response)
        )

    def lose_response(self, method: str, path_regex: str, times: int | None = 1) -> None:
        """Carry the request out, then cut the connection."""
        self._losses.append(_Rule(method=method, path_regex=path_regex, times=times))

    def hold(self, method: str, path_regex: str, after: bool = False) -> Hold:
        """Stall requests before they are carried out or, with `after`, stall their responses."""
        hold = Hold(method=method, path_regex=path_regex)
        (self._response_holds if after else self._request_holds).append(hold)
        return hold

    def heal(self) -> None:
        """Drop every rule and release every hold. The latency stays."""
        self._failures.clear()
        self._losses.clear()
        for hold in self._request_holds + self._response_holds:
            hold.release()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await self._upgrade(scope, receive, send)
            return
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        request = await self._arrive(scope, body)
        failure = _take(self._failures, request)
        lost = not failure and _take(self._losses, request)
        hold = None if failure else _take(self._response_holds, request)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def respond(message: Message) -> None:
            if message["type"] == "http.response.start":
                if hold:
                    await hold.wait()
                await self._travel()
                if lost:
                    scope[HANG_UP]()
            if not lost:
                await send(message)

        await (failure.response if failure else self._app)(scope, replay, respond)

    async def _upgrade(self, scope: Scope, receive: Receive, send: Send) -> None:
        failure = _take(self._failures, await self._arrive(scope, b""))
        await self._travel()
        if failure:
            await WebSocket(scope, receive, send).send_denial_response(failure.response)
        else:
            await self._app(scope, receive, send)

    async def _arrive(self, scope: Scope, body: bytes) -> LoggedRequest:
        await self._travel()
        method, query = scope.get("method", "GET"), scope["query_string"].decode()
        request = LoggedRequest(method, scope["path"], query, time.monotonic(), _parse(body))
        self.requests.append(request)
        self.request_count += 1
        if hold := _take(self._request_holds, request):
            await hold.wait()
        return request

    async def _travel(self) -> None:
        if self.latency_s:
            await asyncio.sleep(self.latency_s / 2)
