"""OpenCode's HTTP API: deadlines, limits, and its errors as `Problem`s."""

import asyncio
import json
from base64 import b64encode
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

import httpx
import structlog
from websockets.asyncio.client import connect

from band_opencode import OPENCODE_VERSION
from band_opencode.core.model.problems import Problem, SessionGone, Unreachable
from band_opencode.runtimes.api1.connections import Connections
from band_opencode.runtimes.api1.failures import describe_bad_config, plain
from band_opencode.runtimes.api1.health import STUCK_STATUSES, DirectoryHealth

log = structlog.get_logger()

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
# The first call of each loads something for the directory. Hanging up on it leaves the route answering 499.
_LOADING_ROUTES = frozenset({"/agent", "/command", "/config", "/config/providers", "/file", "/mcp", "/path"})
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
            f"The server is OpenCode {plain(version)}, and I work only with OpenCode 1. "
            f"The operator should run that instead: `npm install -g opencode-ai@{OPENCODE_VERSION}`."
        )


class BadConfig(Problem):
    """One of OpenCode's own config files is invalid."""


class NotJson(Problem):
    pass


class NotFound(Problem):
    pass


class TooLarge(Problem):
    pass


def decode(raw: bytes | bytearray) -> Any:
    value = json.loads(raw)
    if b"\\ud" in raw:  # OpenCode can truncate text inside a surrogate pair, and half of one has no UTF-8 form
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def route(*segments: str) -> str:
    return "".join("/" + quote(segment, safe="") for segment in segments)


class Api:
    def __init__(self, connections: Connections, base_url: str, username: str, password: str | None) -> None:
        self.connections = connections
        self.base_url = base_url
        self.username, self.password = username, password
        self.has_password = bool(password)
        self.call_timeout_s: float = CALL_TIMEOUT_S
        self.needs_probe = True  # the server may have only just started
        self.directories: defaultdict[Instance, DirectoryHealth] = defaultdict(DirectoryHealth)
        self._headers = {"Accept-Encoding": "identity"}
        if password:
            self._headers["Authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()

    async def health(self, timeout: float = PROBE_TIMEOUT_S) -> Any:
        try:
            health, _ = await self._call("GET", "/global/health", {}, None, timeout)
        except NotJson as problem:
            if problem.code == "200" and (version := await self._later_version(timeout)):
                raise WrongVersion(version) from None
            raise
        self.needs_probe = False
        return health

    async def _later_version(self, timeout: float) -> str | None:
        """OpenCode 2 answers version 1's routes with its web page."""
        with suppress(Problem):
            info, _ = await self._call("GET", "/api/info", {}, None, timeout)
            if isinstance(info, dict) and "version" in info:
                return str(info["version"])
        return None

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

    @asynccontextmanager
    async def request(self, method: str, path: str, body: Any = None, **options: Any) -> AsyncIterator[httpx.Response]:
        """A response whose body is still to be read. The caller sets the deadline."""
        headers, content = self._headers, None
        if body is not None:  # httpx's own `json=` fails on a lone surrogate
            headers, content = headers | {"Content-Type": "application/json"}, json.dumps(body)
        async with (
            self.connections.borrow() as client,
            client.stream(method, self.base_url + path, headers=headers, content=content, **options) as response,
        ):
            yield response

    async def _call(
        self, method: str, path: str, params: dict[str, str], body: Any, timeout: float
    ) -> tuple[Any, str | None]:
        try:
            async with asyncio.timeout(timeout), self.request(method, path, body, params=params) as response:
                raw = await _read(response)
        except httpx.InvalidURL as error:  # such as one with an overlong id that the model made up
            raise Problem(f"I could not make that request to OpenCode: {plain(str(error))}.", "400") from error
        except (httpx.RequestError, TimeoutError) as error:
            self.needs_probe = True
            timed_out = isinstance(error, TimeoutError)
            raise NoAnswer(f"no answer in {timeout:g} s" if timed_out else "no connection") from error
        status = response.status_code
        if status in _REFUSALS:
            raise Refused(status)
        try:
            value = decode(raw) if raw else None
        except ValueError:
            raise NotJson(f"OpenCode answered {status}, and not in JSON.", str(status)) from None
        if status >= 300:
            raise _problem(status, value, f"{method} {path}")
        return value, response.headers.get("X-Next-Cursor")


async def _read(response: httpx.Response) -> bytearray:
    raw = bytearray()
    async for chunk in response.aiter_bytes():
        raw += chunk
        if len(raw) > MAX_RESPONSE_BYTES:
            raise TooLarge(f"OpenCode's answer is over {MAX_RESPONSE_BYTES // 10**6} MB, which is my limit.")
    return raw


def _problem(status: int, body: Any, request: str) -> Problem:
    body = body if isinstance(body, dict) else {}
    data = body.get("data")
    if str(body.get("name")).startswith("Config") and isinstance(data, dict):
        return BadConfig(describe_bad_config(data), str(status))
    detail = str((data if isinstance(data, dict) else body).get("message", ""))
    text = f"OpenCode answered {status}" + (f": {plain(detail)}." if detail else ".")
    if status != 404:
        log.warning("opencode refused a request", request=request, status=status, detail=plain(detail))
        return Problem(text, str(status))
    if body.get("name") == "NotFoundError" and detail.startswith("Session not found"):
        return SessionGone("OpenCode no longer has this room's session. Send the message again for a new one.", "404")
    return NotFound(text, "404")


@dataclass(frozen=True, slots=True)
class Instance:
    """OpenCode keeps most state for each directory. This is the API as seen from one."""

    api: Api
    directory: str
    workspace: str | None = None

    async def call(
        self, method: str, path: str, /, body: Any = None, timeout: float | None = None, **params: str
    ) -> tuple[Any, str | None]:
        call = self._call(method, path, params, body, timeout)
        try:
            return await (self.api.connections.see_through(call) if path in _LOADING_ROUTES else call)
        except Refused as refusal:
            if refusal.status == 499 and not self.health.has_unlisted_work:
                await self.unload()  # the caller starts over, because OpenCode forgets our tools too
            raise

    async def unload(self) -> None:
        """Have OpenCode forget the directory, unless something runs there. It remembers a fault after its repair."""
        with suppress(Problem):
            busy, _ = await self._call("GET", "/session/status", {})
            if not busy:
                await self._call("POST", "/instance/dispose", {})
                self.health.may_have_work = False

    def websocket(self, path: str) -> connect:
        return self.api.websocket(path, self._address())

    @property
    def health(self) -> DirectoryHealth:
        return self.api.directories[self]

    async def _call(
        self, method: str, path: str, params: dict[str, str], body: Any = None, timeout: float | None = None
    ) -> tuple[Any, str | None]:
        health = self.health
        starts_work = method == "POST" and path.startswith("/session/")
        try:
            with health.working() if starts_work else nullcontext():
                answer = await self.api.call(method, path, params | self._address(), body, timeout)
        except Unreachable as problem:
            if isinstance(problem, Refused) and problem.status in STUCK_STATUSES:
                health.note(method, path, params, has_failed=True)
            raise
        except Problem as problem:
            health.note(method, path, params, has_failed=False)
            health.has_bad_config |= isinstance(problem, BadConfig)
            raise
        health.note(method, path, params, has_failed=False)
        return answer

    def _address(self) -> dict[str, str]:
        directory = {"directory": quote(self.directory, safe="")}  # OpenCode decodes it twice
        return directory | {"workspace": self.workspace} if self.workspace else directory

    async def get(self, path: str, /, **params: str) -> Any:
        return (await self.call("GET", path, None, None, **params))[0]

    async def post(self, path: str, body: Any = None, timeout: float | None = None) -> Any:
        return (await self.call("POST", path, body, timeout))[0]
