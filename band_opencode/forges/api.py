"""Calls to a forge's HTTP API: deadlines, size limits, paging, rate limits, and what each failure means."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from itertools import count
from typing import Any

import httpx

from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import duration, plain
from band_opencode.net.http import read_at_most
from band_opencode.net.json_text import parse_json

TIMEOUT_S = 30
LOG_TIMEOUT_S = 120
MAX_ANSWER_BYTES = 20_000_000
MAX_LOG_BYTES = 300_000  # of its end
MAX_PAGES = 40
MAX_CACHED_BYTES = 10_000_000
HEADER_BYTES = 2_000  # about, for each answer in the cache
UNSTATED_PAUSE_S = 60
MAX_PAUSE_S = 3600
NOT_JSON = "not JSON"  # a problem's code

Query = Mapping[str, str | int]


class ForgeDown(Problem):
    """It does not answer, or has asked for a pause. That passes by itself."""


class TokenRefused(Problem):
    """The token is wrong or has expired, so no call can work."""


class ForgeRefused(Problem):
    """It will not do this one thing. `code` is the status."""


class Api:
    def __init__(self, client: httpx.AsyncClient, url: str, token: str, rights: str = "") -> None:
        """`url` is that of the API. The token is sent nowhere else: httpx drops it on a redirect to another host."""
        self.url = url
        self._client = client
        self._advice = f" The token needs {rights}, and its account write access." if rights else ""
        self._headers = {"Authorization": f"Bearer {token}"}
        self._paused_until = 0.0
        # By address, oldest first. GitHub does not count a request whose answer is that nothing has changed.
        self._cache: dict[str, tuple[httpx.Headers, bytes]] = {}

    async def get(self, path: str, query: Query | None = None) -> Any:
        return (await self.get_with_headers(path, query))[0]

    async def get_with_headers(self, path: str, query: Query | None = None) -> tuple[Any, httpx.Headers]:
        url = str(httpx.URL(self._address(path), params=query))
        known = self._cache.get(url)
        unless_changed = {"If-None-Match": known[0]["ETag"]} if known else {}
        async with self._exchange("GET", url, TIMEOUT_S, unless_changed) as response:
            is_unchanged = known and response.status_code == httpx.codes.NOT_MODIFIED
            headers, body = known if known and is_unchanged else (response.headers, await _read(response))
        self._remember(url, headers, body)
        return _parsed(body), headers

    async def get_all(self, path: str, query: Query, key: str | None = None) -> list[Any]:
        """Every page of a list, which is the answer itself or its field `key`."""
        items: list[Any] = []
        for page in count(1):
            if page > MAX_PAGES:
                raise ForgeRefused(f"The forge lists over {MAX_PAGES} pages for {path}, which is my limit.")
            answer, headers = await self.get_with_headers(path, {**query, "page": page})
            found = (answer[key] if key else answer) or []
            items += found
            # Some of Gitea's lists say no more of further pages than their total.
            total = headers.get("X-Total-Count", str(answer.get("total_count")) if key else "")
            is_short = found and total.isdecimal() and len(items) < int(total)
            is_full = len(found) == query.get("per_page")  # it can keep its ETag, and so its `Link`, as the list grows
            if not (is_short or is_full or has_next_page(headers)):
                break
        return items

    async def send(self, method: str, path: str, body: Mapping[str, Any]) -> Any:
        async with self._exchange(method, self._address(path), TIMEOUT_S, body=body) as response:
            return _parsed(await _read(response))

    async def end_of_log(self, path: str) -> str:
        """Empty if it has expired."""
        end = b""
        with ignoring("404", "410"):
            async with self._exchange("GET", self._address(path), LOG_TIMEOUT_S) as response:
                async for piece in response.aiter_bytes():
                    end = (end + piece)[-MAX_LOG_BYTES:]
        return end.decode(errors="replace")

    async def aclose(self) -> None:
        await self._client.aclose()

    def _address(self, path: str) -> str:
        """A path may begin with `/..`, for what lies beside the API."""
        return str(httpx.URL(self.url + path))

    @asynccontextmanager
    async def _exchange(
        self, method: str, url: str, timeout_s: float, headers: Mapping[str, str] | None = None, body: Any = None
    ) -> AsyncIterator[httpx.Response]:
        if time.monotonic() < self._paused_until:
            raise self._rate_limited()
        # A redirect would turn a POST into a GET, whose answer would look like success.
        exchange = self._client.stream(
            method, url, json=body, headers={**self._headers, **(headers or {})}, follow_redirects=method == "GET"
        )
        try:
            async with asyncio.timeout(timeout_s), exchange as response:
                if not response.is_success and response.status_code != httpx.codes.NOT_MODIFIED:
                    raise self._problem(response, await _read(response))
                yield response
        except (httpx.HTTPError, TimeoutError) as error:
            raise ForgeDown(f"The forge does not answer ({plain(str(error)) or 'it timed out'}).") from None

    def _problem(self, response: httpx.Response, body: bytes) -> Problem:
        status, said = response.status_code, _message_in(body)
        if (pause_s := pause_asked_for(status, response.headers, said, time.time())) is not None:
            self._paused_until = time.monotonic() + pause_s
            return self._rate_limited()
        if status == httpx.codes.UNAUTHORIZED and "Authorization" in response.request.headers:
            return TokenRefused("The forge refuses my token. The operator should put a new one in `token_file`.")
        if response.is_server_error or status == httpx.codes.REQUEST_TIMEOUT:
            return ForgeDown(f"The forge answers with error {status}.", str(status))
        if response.is_redirect:
            said = "the repository seems to have moved, so correct the project's remote"
        cause = f"{status}: {said}" if said else status
        advice = self._advice if status == httpx.codes.FORBIDDEN else ""
        return ForgeRefused(f"The forge refused ({cause}).{advice}", str(status))

    def _rate_limited(self) -> ForgeDown:
        return ForgeDown(f"The forge's rate limit is reached, for {duration(self._paused_until - time.monotonic())}.")

    def _remember(self, url: str, headers: httpx.Headers, body: bytes) -> None:
        self._cache.pop(url, None)
        if "ETag" in headers:
            self._cache[url] = (headers, body)
        size = sum(len(each) + HEADER_BYTES for _, each in self._cache.values())
        while size > MAX_CACHED_BYTES:
            _, oldest = self._cache.pop(next(iter(self._cache)))
            size -= len(oldest) + HEADER_BYTES


def has_next_page(headers: httpx.Headers) -> bool:
    return 'rel="next"' in headers.get("Link", "")


def pause_asked_for(status: int, headers: Mapping[str, str], message: str, now: float) -> float | None:
    """GitHub says so with a 403 too."""
    is_used_up = headers.get("x-ratelimit-remaining", headers.get("ratelimit-remaining")) == "0"
    is_limited = is_used_up or "retry-after" in headers or "rate limit" in message.lower()
    if not (status == httpx.codes.TOO_MANY_REQUESTS or (status == httpx.codes.FORBIDDEN and is_limited)):
        return None
    after = headers.get("retry-after", "")
    reset_at = headers.get("x-ratelimit-reset", headers.get("ratelimit-reset", ""))
    if after.isdecimal():
        return min(int(after), MAX_PAUSE_S)
    if is_used_up and reset_at.isdecimal():
        return min(max(int(reset_at) - now, 1), MAX_PAUSE_S)
    return UNSTATED_PAUSE_S


@contextmanager
def ignoring(*statuses: str) -> Iterator[None]:
    try:
        yield
    except ForgeRefused as refusal:
        if refusal.code not in statuses:
            raise


async def _read(response: httpx.Response) -> bytes:
    if (body := await read_at_most(response, MAX_ANSWER_BYTES)) is None:
        raise ForgeRefused(f"The forge's answer is over my limit of {MAX_ANSWER_BYTES:,} bytes.")
    return body


def _parsed(body: bytes) -> Any:
    if (answer := parse_json(body)) is None and body.strip() not in (b"", b"null"):
        raise ForgeDown("The forge's answer is not JSON. If that lasts, check `url` and `kind`.", NOT_JSON)
    return answer


def _message_in(body: bytes) -> str:
    answer = parse_json(body)
    parts = [answer.get(key) for key in ("message", "error", "errors")] if isinstance(answer, dict) else []
    return plain(" ".join(str(part) for part in parts if part))
