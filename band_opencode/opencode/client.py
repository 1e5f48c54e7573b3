"""Calls to an OpenCode server: deadlines, limits, and its errors as `Problem`s."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any
from urllib.parse import quote, urlencode

import httpx
from websockets.asyncio.client import connect

from band_opencode import OPENCODE_2_VERSION
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.output.text import plain
from band_opencode.net.http import read_at_most
from band_opencode.opencode.connections import Connections

CALL_TIMEOUT_S = 45  # the first call for a directory loads its project
PROBE_TIMEOUT_S = 2
MAX_RESPONSE_BYTES = 64_000_000
UNREACHABLE = "I cannot reach OpenCode."
_REFUSALS = {
    401: "OpenCode refuses my password: the operator should check OPENCODE_SERVER_PASSWORD.",
    499: "OpenCode answers 499 for this directory. I reload it as soon as nothing runs there.",
    502: UNREACHABLE,
    # A reload that catches a prompt as it starts can leave a directory answering 503 for good.
    503: "OpenCode answers 503, unavailable. If that lasts, the operator should restart it.",
    504: UNREACHABLE,
}
MAX_FRAME_BYTES = 8_000_000


class NoAnswer(Unreachable):
    def __init__(self, cause: str) -> None:
        super().__init__(UNREACHABLE)
        self.cause = cause


class Refused(Unreachable):
    """A status that says nothing about the request itself, so work waits as it does for no answer."""

    def __init__(self, status: int) -> None:
        super().__init__(_REFUSALS[status])
        self.status = status


class WrongVersion(Unreachable):
    def __init__(self, version: str) -> None:
        super().__init__(
            f"The server is OpenCode {plain(version)}, and I work only with OpenCode 1 and 2. "
            f"The operator should run one of those: `npm install -g @opencode/cli@{OPENCODE_2_VERSION}`."
        )


class BadConfig(Problem):
    """One of OpenCode's own config files is invalid."""


class NotJson(Problem):
    pass


class NotFound(Problem):
    pass


class TooLarge(Problem):
    def __init__(self) -> None:
        super().__init__(f"OpenCode's answer is over {MAX_RESPONSE_BYTES // 10**6} MB, which is my limit.")


def decode(raw: bytes | bytearray) -> Any:
    value = json.loads(raw)
    if b"\\ud" in raw:  # OpenCode can truncate text inside a surrogate pair, and half of one has no UTF-8 form
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def major_of(version: str) -> int:
    return int(found[0]) if (found := re.search(r"[0-9]{1,6}", version)) else 0


def route(*segments: str) -> str:
    return "".join("/" + quote(segment, safe="") for segment in segments)


class Client(ABC):
    major: int  # the version of OpenCode that it is for

    def __init__(self, connections: Connections, base_url: str, username: str, password: str | None) -> None:
        self.connections = connections
        self.base_url = base_url
        self.username, self.password = username, password
        self.call_timeout_s: float = CALL_TIMEOUT_S
        self.needs_probe = True  # the server may have only just started
        self._headers = {"Accept-Encoding": "identity"}
        if password:
            self._headers["Authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()

    async def version(self, timeout: float = PROBE_TIMEOUT_S) -> tuple[int, str]:
        """The major version of whatever answers, and its whole version."""
        try:
            health, _ = await self._call("GET", "/global/health", {}, None, timeout)
        except (NotJson, NotFound):  # OpenCode 2 answers version 1's routes with its web page
            with suppress(NotJson, NotFound):
                info, _ = await self._call("GET", "/api/info", {}, None, timeout)
                if isinstance(info, dict) and "version" in info:
                    return max(major_of(str(info["version"])), 2), str(info["version"])
            raise
        version = str(health.get("version", "")) if isinstance(health, dict) else ""
        return max(major_of(version), 1), version  # a development build calls itself 0.0.0

    async def health(self, timeout: float = PROBE_TIMEOUT_S) -> None:
        """A short call, whose success clears `needs_probe`."""
        major, version = await self.version(timeout)
        if major != self.major:
            raise Unreachable(f"The server is now OpenCode {plain(version)}.")
        self.needs_probe = False

    @abstractmethod
    def problem(self, status: int, body: Any, request: str) -> Problem:
        """An answer of 300 or more, in words."""

    def websocket(self, path: str, params: dict[str, str]) -> connect:
        """The caller sets the deadline."""
        url = f"ws{self.base_url.removeprefix('http')}{path}?{urlencode(params)}"
        return connect(
            url,
            additional_headers=self._headers,
            proxy=None,
            open_timeout=None,
            ping_interval=None,
            close_timeout=0.5,
            max_size=MAX_FRAME_BYTES,
        )

    async def call(
        self, method: str, path: str, params: dict[str, str], body: Any = None, timeout: float | None = None
    ) -> tuple[Any, str | None]:
        """The response's JSON, and its cursor to older rows."""
        if self.needs_probe:
            await self.health()  # a request in a server's first moments is never answered, so risk only a short one
        return await self._call(method, path, params, body, timeout or self.call_timeout_s)

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: dict[str, str] | None = None,
        read_s: float | None = None,
    ) -> AbstractAsyncContextManager[httpx.Response]:
        """The caller sets the deadline; `read_s` limits each silence."""
        headers, content = self._headers, None
        if body is not None:  # httpx's own `json=` fails on a lone surrogate
            headers, content = headers | {"Content-Type": "application/json"}, json.dumps(body).encode()
        url = self.base_url + path + (f"?{urlencode(params)}" if params else "")
        request = httpx.Request(method, url, headers=headers, content=content, extensions={"timeout": {"read": read_s}})
        return self.connections.exchange(request)

    async def _call(
        self, method: str, path: str, params: dict[str, str], body: Any, timeout: float
    ) -> tuple[Any, str | None]:
        try:
            async with asyncio.timeout(timeout), self.request(method, path, body, params=params) as response:
                raw = await read_at_most(response, MAX_RESPONSE_BYTES)
        except httpx.InvalidURL as error:  # such as one with an overlong id that the model made up
            raise Problem(f"I could not make that request to OpenCode: {plain(str(error))}.", "400") from error
        except (httpx.RequestError, TimeoutError) as error:
            self.needs_probe = True
            timed_out = isinstance(error, TimeoutError)
            raise NoAnswer(f"no answer in {timeout:g} s" if timed_out else "no connection") from error
        if raw is None:
            raise TooLarge
        status = response.status_code
        if status in _REFUSALS:
            raise Refused(status)
        try:
            value = decode(raw) if raw else None
        except ValueError:
            raise NotJson(f"OpenCode answered {status}, and not in JSON.", str(status)) from None
        if status >= 300:
            raise self.problem(status, value, f"{method} {path}")
        return value, response.headers.get("X-Next-Cursor")
