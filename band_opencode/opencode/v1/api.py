"""OpenCode 1's HTTP API, and its errors as `Problem`s."""

from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import structlog
from websockets.asyncio.client import connect

from band_opencode.core.model.problems import Problem, SessionGone, Unreachable
from band_opencode.core.output.text import plain
from band_opencode.opencode.client import BadConfig, Client, NotFound, Refused
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.v1.failures import describe_bad_config
from band_opencode.opencode.v1.health import STUCK_STATUSES, DirectoryHealth
from band_opencode.opencode.wording import SESSION_GONE

log = structlog.get_logger()

# The first call of each loads something for the directory. Hanging up on it leaves the route answering 499.
_LOADING_ROUTES = frozenset({"/agent", "/command", "/config", "/config/providers", "/file", "/mcp", "/path"})


class Api(Client):
    major = 1

    def __init__(self, connections: Connections, base_url: str, username: str, password: str | None) -> None:
        super().__init__(connections, base_url, username, password)
        self.directories: defaultdict[Instance, DirectoryHealth] = defaultdict(DirectoryHealth)

    def problem(self, status: int, body: Any, request: str) -> Problem:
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
            return SessionGone(SESSION_GONE, "404")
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
        return self.api.websocket(path, self.address())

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
                answer = await self.api.call(method, path, params | self.address(), body, timeout)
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

    def address(self) -> dict[str, str]:
        directory = {"directory": quote(self.directory, safe="")}  # OpenCode decodes it twice
        return directory | {"workspace": self.workspace} if self.workspace else directory

    async def get(self, path: str, /, **params: str) -> Any:
        return (await self.call("GET", path, None, None, **params))[0]

    async def post(self, path: str, body: Any = None, timeout: float | None = None) -> Any:
        return (await self.call("POST", path, body, timeout))[0]
