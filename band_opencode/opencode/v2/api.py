"""OpenCode 2's HTTP API, and its errors as `Problem`s."""

import asyncio
from dataclasses import dataclass
from typing import Any

import httpx
import structlog
from websockets.asyncio.client import connect

from band_opencode.core.model.problems import Problem, SessionBusy, SessionGone
from band_opencode.core.output.text import plain
from band_opencode.opencode.client import Client, NoAnswer, NotFound, route
from band_opencode.opencode.wording import SESSION_BUSY, SESSION_GONE, cannot_open

log = structlog.get_logger()

MAX_FILE_BYTES = 1_000_000


def model_reference(model: str) -> dict[str, str]:
    provider_id, _, model_id = model.partition("/")
    return {"providerID": provider_id, "id": model_id}


class Api(Client):
    major = 2

    def problem(self, status: int, body: Any, request: str) -> Problem:
        body = body if isinstance(body, dict) else {}
        kind, detail = body.get("_tag"), plain(str(body.get("message", "")))
        if kind == "SessionNotFoundError":
            return SessionGone(SESSION_GONE, "404")
        if kind == "SessionBusyError":
            return SessionBusy(SESSION_BUSY, "409")
        if kind == "LocationNotFoundError":
            return cannot_open(body["location"]["directory"])
        text = f"OpenCode answered {status}" + (f": {detail}." if detail else ".")
        if status == 404 or kind == "FormAlreadySettledError":
            return NotFound(text, "404")
        log.warning("opencode refused a request", request=request, status=status, detail=detail)
        return Problem(text, str(status))

    async def send(self, method: str, path: str, body: Any = None, timeout: float | None = None, **params: str) -> Any:
        """Most answers come wrapped in `data`."""
        answer, _ = await self.call(method, f"/api{path}", params, body, timeout)
        return answer.get("data", answer) if isinstance(answer, dict) else answer

    async def get(self, path: str, /, **params: str) -> Any:
        return await self.send("GET", path, None, None, **params)

    async def post(self, path: str, body: Any = None, timeout: float | None = None) -> Any:
        return await self.send("POST", path, body, timeout)

    async def wait_until_idle(self, session_id: str, timeout: float) -> None:
        await self.post(route("experimental", "session", session_id, "wait"), timeout=timeout)


@dataclass(frozen=True, slots=True)
class Location:
    """The API as seen from one directory. A session's own routes need none."""

    api: Api
    directory: str

    async def send(self, method: str, path: str, body: Any = None, timeout: float | None = None, **params: str) -> Any:
        return await self.api.send(method, path, body, timeout, **params, **self._address())

    async def get(self, path: str, /, **params: str) -> Any:
        return await self.send("GET", path, None, None, **params)

    async def read_file(self, name: str) -> str:
        """Its beginning, or nothing if OpenCode cannot read it."""
        path, raw = "/api" + route("fs", "read", name), b""
        try:
            async with (
                asyncio.timeout(self.api.call_timeout_s),
                self.api.request("GET", path, params=self._address()) as response,
            ):
                async for chunk in response.aiter_bytes():
                    if len(raw := raw + chunk) > MAX_FILE_BYTES:
                        break
        except (httpx.RequestError, TimeoutError) as error:
            raise NoAnswer("no answer") from error
        return raw.decode(errors="replace") if response.status_code == 200 else ""

    def websocket(self, path: str) -> connect:
        return self.api.websocket(f"/api{path}", self._address())

    def _address(self) -> dict[str, str]:
        return {"location[directory]": self.directory}
