"""OpenCode's HTTP API: deadlines, limits, and its errors as `Problem`s."""

import json
from base64 import b64encode
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import aiohttp
import structlog

from band_opencode.core.model.problems import Problem, SessionGone, Unreachable
from band_opencode.runtimes.api1.failures import plain

log = structlog.get_logger()

CALL_TIMEOUT_S = 45  # the first call for a directory loads its project
PROBE_TIMEOUT_S = 2
MAX_RESPONSE_BYTES = 64_000_000
UNREACHABLE = "I cannot reach OpenCode."


class NotFound(Problem):
    pass


class TooLarge(Problem):
    pass


def decode(raw: bytes | bytearray) -> Any:
    value = json.loads(raw)
    if b"\\ud" in raw:  # OpenCode can cut text inside a surrogate pair, and half of one has no UTF-8 form
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def route(*segments: str) -> str:
    return "".join("/" + quote(segment, safe="") for segment in segments)


class Api:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, username: str, password: str | None) -> None:
        self.http = http
        self.base_url = base_url
        credentials = b64encode(f"{username}:{password}".encode()).decode()
        self.headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Basic {credentials}"} if password else {})
        self.is_suspect = True

    async def call(
        self,
        method: str,
        path: str,
        params: dict[str, str],
        body: Any = None,
        timeout: float = CALL_TIMEOUT_S,
    ) -> tuple[Any, str | None]:
        """The response's JSON, and its cursor to older rows."""
        if self.is_suspect:
            # A request that reaches a server in its first moments is never answered, so risk only a short one.
            await self._call("GET", "/global/health", {}, None, PROBE_TIMEOUT_S)
            self.is_suspect = False
        return await self._call(method, path, params, body, timeout)

    async def _call(
        self, method: str, path: str, params: dict[str, str], body: Any, timeout: float
    ) -> tuple[Any, str | None]:
        raw = bytearray()
        try:
            async with self.http.request(
                method,
                self.base_url + path,
                params=params,
                json=body,
                headers=self.headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                async for chunk in response.content.iter_any():
                    raw += chunk
                    if len(raw) > MAX_RESPONSE_BYTES:
                        raise TooLarge(
                            f"OpenCode's answer is over {MAX_RESPONSE_BYTES // 10**6} MB, which is my limit."
                        )
        except (aiohttp.ClientError, TimeoutError) as error:
            self.is_suspect = True
            raise Unreachable(UNREACHABLE) from error
        if response.status == 503:  # a reload that catches a prompt as it starts can leave a directory so for good
            raise Unreachable("OpenCode answers 503, unavailable. If that lasts, the operator should restart it.")
        if response.status in (502, 504):
            raise Unreachable(UNREACHABLE)
        if response.status == 401:
            raise Unreachable("OpenCode refuses my password: the operator should check OPENCODE_SERVER_PASSWORD.")
        try:
            value = decode(raw) if raw else None
        except ValueError:
            raise Problem(f"OpenCode answered {response.status}, and not in JSON.", str(response.status)) from None
        if response.status >= 300:
            raise _problem(response.status, value, f"{method} {path}")
        return value, response.headers.get("X-Next-Cursor")


def _problem(status: int, body: Any, request: str) -> Problem:
    body = body if isinstance(body, dict) else {}
    data = body.get("data")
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
        self, method: str, path: str, /, body: Any = None, timeout: float = CALL_TIMEOUT_S, **params: str
    ) -> tuple[Any, str | None]:
        params["directory"] = quote(self.directory, safe="")  # OpenCode decodes it twice
        if self.workspace:
            params["workspace"] = self.workspace
        return await self.api.call(method, path, params, body, timeout)

    async def get(self, path: str, /, **params: str) -> Any:
        return (await self.call("GET", path, None, CALL_TIMEOUT_S, **params))[0]

    async def post(self, path: str, body: Any = None, timeout: float = CALL_TIMEOUT_S) -> Any:
        return (await self.call("POST", path, body, timeout))[0]
