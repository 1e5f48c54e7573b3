"""Band's agent API. Each request is sent once: whether to try again is for the caller to decide."""

import asyncio
import contextlib
import hashlib
import math
import re
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from band_opencode.band import wire
from band_opencode.band.clock import BandClock
from band_opencode.band.errors import (
    BandError,
    KeyRefused,
    NotInRoom,
    Refused,
    RoomFull,
    RoomStopped,
    Unavailable,
    error_from,
    parse_date,
)
from band_opencode.band.http import KEY_HEADER, USER_AGENT, Session
from band_opencode.band.wire import ContextPage, Delivery, Row
from band_opencode.core.model.chat import Attachment, Identity, Person
from band_opencode.net.http import read_at_most
from band_opencode.net.json_text import parse_json

__all__ = ["BandRest", "ContextPage", "Delivery", "Row"]

CONNECT_TIMEOUT_S = 5.0
REQUEST_TIMEOUT_S = 20.0
TRANSFER_TIMEOUT_S = 45.0
ACTIVITY_TIMEOUT_S = 2.0
MAX_RESPONSE_BYTES = 64 * 1024 * 1024  # a full page of the longest messages
MAX_REFUSAL_BYTES = 64 * 1024
MAX_REQUESTS_AT_ONCE = 128  # so that a stalled agent leaves connections for the others
MAX_PAGES = 2000
UNSTATED_PAUSE_S = 1.0  # after a 429 that does not say how long
THROTTLED_FOR_S = 60.0  # after the pause
MAX_FAILURE_LENGTH = 2000

_HEADERS = {"User-Agent": USER_AGENT, "Accept": "*/*", "Accept-Encoding": "gzip, deflate"}

Model = TypeVar("Model", bound=BaseModel)
Query = Mapping[str, str | int | None]


class BandRest:
    """One agent's client. Every method raises only `BandError`."""

    def __init__(self, session: Session, rest_url: str, api_key: str) -> None:
        self.clock = BandClock()
        self.key_is_in_doubt = asyncio.Event()
        self._session = session
        self._root = f"{rest_url.rstrip('/')}/api/v1/agent"
        self._slots = asyncio.Semaphore(MAX_REQUESTS_AT_ONCE)
        self._api_key = api_key
        self._quiet_until = -math.inf

    def is_throttled(self) -> bool:
        """Band has lately answered 429, so the agent should send no more than it must."""
        return time.monotonic() < self._quiet_until + THROTTLED_FOR_S

    async def me(self) -> Identity:
        return _data(wire.Me, await self.request("GET", "me")).to_identity()

    async def rooms(self) -> dict[str, str]:
        """Their titles, by id."""
        return {room_id: wire.title_of(room) for room_id, room in (await self._numbered_pages("chats")).items()}

    async def peers(self) -> list[Person]:
        return [_read(wire.Participant, peer).to_person() for peer in (await self._numbered_pages("peers")).values()]

    async def participants(self, room_id: str) -> tuple[Person, ...]:
        try:
            page = _read(wire.Page, await self.request("GET", "chats", room_id, "participants"))
        except Refused as refusal:
            if refusal.status in (403, 404):
                raise NotInRoom(str(refusal), refusal.status, refusal.code) from None
            raise
        if not page.data:  # as it can be just after the agent is added
            raise Unavailable("Band lists nobody in the room yet", maybe_done=False)
        return tuple(_read(wire.Participant, member).to_person() for member in page.data)

    async def outstanding(
        self, room_id: str, agent_id: str, *, newer_than: float | None = None
    ) -> AsyncIterator[Delivery]:
        """Unprocessed messages, oldest first. With `newer_than`, only those sent at that time or later."""
        rows = self._unprocessed(room_id, "asc", 50) if newer_than is None else self._since(room_id, newer_than)
        async for row in rows:
            if row.is_work_for(agent_id):
                yield Delivery(row.to_message(), failed=row.status_for(agent_id) == "failed")

    async def has_next(self, room_id: str) -> bool:
        """False for a stopped room too."""
        return await self._call("GET", ("chats", room_id, "messages", "next")) is not None

    async def claim(self, room_id: str, message_id: str) -> None:
        await self._mark(room_id, message_id, "processing")

    async def settle(self, room_id: str, message_id: str, error: str | None) -> None:
        try:
            if error is None:
                await self._mark(room_id, message_id, "processed")
            else:
                await self._mark(
                    room_id, message_id, "failed", {"error": error.strip()[:MAX_FAILURE_LENGTH] or "failed"}
                )
        except Refused as refusal:
            # No attempt is open: an earlier call, whose answer was lost, has closed it.
            if refusal.status != 422 or "/processing_attempt" not in str(refusal):
                raise

    async def post_message(
        self, room_id: str, content: str, mention_ids: Sequence[str], attachment_ids: Sequence[str] = ()
    ) -> str:
        message: dict[str, Any] = {"content": content, "mentions": [{"id": id} for id in dict.fromkeys(mention_ids)]}
        if attachment_ids:
            message["attachment_ids"] = list(attachment_ids)
        return await self._post(room_id, "messages", {"message": message})

    async def post_event(
        self, room_id: str, message_type: str, content: str, metadata: Mapping[str, Any] | None = None
    ) -> str:
        event: dict[str, Any] = {"content": content, "message_type": message_type}
        if metadata:
            event["metadata"] = dict(metadata)
        return await self._post(room_id, "events", {"event": event})

    async def report_activity(
        self, room_id: str, working: bool, kind: str = "reasoning", name: str | None = None
    ) -> bool:
        """False if Band shows the agent as stopped. Never raises: the next report replaces one that was lost."""
        report: dict[str, Any] = {"working": working}
        if working:
            report["activity"] = {"kind": kind}
            if kind == "tool_call":
                report["activity"]["name"] = re.sub(r"[^A-Za-z0-9_.:/@-]+", "_", name or "tool")[:128]
        with contextlib.suppress(BandError):
            answer = await self._call("POST", ("chats", room_id, "activity"), body=report, timeout=ACTIVITY_TIMEOUT_S)
            return not (working and _denies(answer, "working"))
        return True

    async def context_page(self, room_id: str, cursor: str | None) -> ContextPage:
        return await self._rows(("chats", room_id, "context"), {"limit": 100, "cursor": cursor})

    async def upload(self, room_id: str, name: str, data: bytes, content_type: str) -> Attachment:
        headers = {
            "X-File-Name": _as_header(name) or "file",
            "X-File-Sha256": hashlib.sha256(data).hexdigest(),
            "Content-Type": _as_header(content_type),
        }
        raw = await self._send("PUT", ("chats", room_id, "files"), TRANSFER_TIMEOUT_S, data=data, headers=headers)
        return _data(wire.File, parse_json(raw or b"")).to_attachment()

    async def download(self, room_id: str, file_id: str, max_bytes: int) -> bytes:
        too_large = Refused(f"The file is larger than {max_bytes} bytes", code="too_large")
        path = ("chats", room_id, "files", file_id)
        return await self._send("GET", path, TRANSFER_TIMEOUT_S, limit=(max_bytes, too_large)) or b""

    async def request(
        self, method: str, *path: str, query: Query | None = None, body: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Call any JSON route, given as its path's segments, and return the whole answer: `data`, `metadata`."""
        return await self._call(method, path, query=query, body=body) or {}

    async def _post(self, room_id: str, route: str, body: Mapping[str, Any]) -> str:
        try:
            answer = await self.request("POST", "chats", room_id, route, body=body)
        except Refused as refusal:
            if refusal.code == "limit_reached":
                raise RoomFull(str(refusal), refusal.status, refusal.code) from None
            raise
        _require_success(answer)
        return _data(wire.Record, answer).id

    async def _mark(self, room_id: str, message_id: str, status: str, body: Mapping[str, Any] | None = None) -> None:
        answer = await self._call("POST", ("chats", room_id, "messages", message_id, status), body=body)
        if answer is None:
            raise RoomStopped("The agent is stopped in this room", 204)
        _require_success(answer)

    async def _numbered_pages(self, route: str) -> dict[str, Any]:
        """Every record of a list, by id."""
        found: dict[str, Any] = {}
        for number in range(1, MAX_PAGES + 1):
            page = _read(wire.Page, await self.request("GET", route, query={"page": number, "page_size": 100}))
            known = len(found)
            found.update((_read(wire.Record, record).id, record) for record in page.data)
            if len(found) == known or number == page.paging.total_pages:
                return found
        raise _endless()

    async def _since(self, room_id: str, earliest: float) -> AsyncIterator[Row]:
        rows, previous_at = [], 0.0
        async for row in self._unprocessed(room_id, "desc", 20):
            if row.sent_at >= earliest:
                rows.append(row)
            elif row.sent_at < previous_at:  # an older server ignores the order that is asked for
                break
            previous_at = row.sent_at
        rows.reverse()  # for those sent at the same instant
        for row in sorted(rows, key=lambda row: row.sent_at):
            yield row

    async def _unprocessed(self, room_id: str, order: str, limit: int) -> AsyncIterator[Row]:
        cursor = None
        for _ in range(MAX_PAGES):
            query: Query = {"sort_order": order, "limit": limit, "cursor": cursor}
            page = await self._rows(("chats", room_id, "messages"), query)
            for row in page.rows:
                yield row
            if not (cursor := page.next_cursor):
                return
        raise _endless()

    async def _rows(self, path: Sequence[str], query: Query) -> ContextPage:
        page = _read(wire.Page, await self._call("GET", path, query=query))
        if page.next_cursor and page.next_cursor == query["cursor"]:
            raise _endless()
        return ContextPage([row for row in map(wire.parse_row, page.data) if row], page.next_cursor)

    async def _call(
        self,
        method: str,
        path: Sequence[str],
        *,
        query: Query | None = None,
        body: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any] | None:
        """None stands for 204."""
        data = None if body is None else wire.encode_json(body)
        headers = {"Content-Type": "application/json"} if data else None
        raw = await self._send(method, path, timeout or REQUEST_TIMEOUT_S, query=query, data=data, headers=headers)
        if raw is None:
            return None
        answer = parse_json(raw)
        if not isinstance(answer, dict):
            raise _unreadable()
        return answer

    async def _send(
        self,
        method: str,
        path: Sequence[str],
        timeout: float,
        *,
        query: Query | None = None,
        data: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        limit: tuple[int, BandError] | None = None,
    ) -> bytes | None:
        """`limit` is the most bytes to read, with the error for more. None stands for 204."""
        try:
            headers = {**_HEADERS, KEY_HEADER: self._api_key, **(headers or {})}
            extensions = {"timeout": {"connect": CONNECT_TIMEOUT_S}}
            request = httpx.Request(
                method, self._url(path, query), headers=headers, content=data, extensions=extensions
            )
        except (httpx.InvalidURL, UnicodeError):
            raise Refused("The request's address is not valid") from None
        if (remaining := self._quiet_until - time.monotonic()) > 0:
            reason = f"Band asked for a pause, with {remaining:.0f} s left"
            raise Unavailable(reason, 429, retry_after=remaining, maybe_done=False)
        began_at = time.monotonic()
        response, raw = await self._exchange(request, timeout, limit[0] if limit else MAX_RESPONSE_BYTES)
        if not response.is_success:
            raise self._failure(response, raw)
        if date := parse_date(response.headers.get("Date")):
            self.clock.answered(date, time.monotonic() - began_at)
        if raw is None:
            raise limit[1] if limit else Unavailable("Band's answer was too large")
        return None if response.status_code == 204 else raw

    def _url(self, path: Sequence[str], query: Query | None) -> str:
        given = {key: value for key, value in (query or {}).items() if value is not None}
        return "/".join([self._root, *map(_segment, path)]) + (f"?{httpx.QueryParams(given)}" if given else "")

    async def _exchange(
        self, request: httpx.Request, timeout: float, max_bytes: int
    ) -> tuple[httpx.Response, bytes | None]:
        """The response and its body, which is None if it is too large."""
        has_set_out = False
        try:
            async with asyncio.timeout(timeout), self._slots, self._session.slots:
                has_set_out = True
                async with self._session.pool_for(request.url).exchange(request) as response:
                    limit = max_bytes if response.is_success else MAX_REFUSAL_BYTES
                    return response, await read_at_most(response, limit)
        # The library's own messages can hold a URL or a header, so only the kind of error is passed on.
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unavailable(f"Band cannot be reached ({type(error).__name__})", maybe_done=False) from None
        except TimeoutError:
            raise Unavailable(f"Band did not answer within {timeout:g} s", maybe_done=has_set_out) from None
        except (httpx.HTTPError, OSError) as error:
            raise Unavailable(f"The connection to Band broke ({type(error).__name__})") from None

    def _failure(self, response: httpx.Response, raw: bytes | None) -> BandError:
        error = error_from(response.status_code, response.headers, parse_json(raw or b""), self._api_key)
        if isinstance(error, Unavailable) and error.status == 429:
            error.retry_after = error.retry_after or UNSTATED_PAUSE_S
            self._quiet_until = max(self._quiet_until, time.monotonic() + error.retry_after)
        if isinstance(error, KeyRefused):
            self.key_is_in_doubt.set()
        return error


def _segment(id: str) -> str:
    """Servers and proxies differ in when they decode slashes and dots, so quoting those is not enough."""
    if not id.strip(".") or "/" in id or "\\" in id:
        raise Refused("That is not a Band id", 404, "not_found")
    return quote(id, safe="", errors="replace")


def _as_header(text: str) -> str:
    return re.sub(r"[^ -~]", "_", text).strip()[:255]


def _read(model: type[Model], value: Any) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError:
        raise _unreadable() from None


def _data(model: type[Model], answer: Any) -> Model:
    return _read(model, answer.get("data") if isinstance(answer, dict) else None)


def _denies(answer: dict[str, Any] | None, field: str) -> bool:
    data = answer and answer.get("data")
    return isinstance(data, dict) and data.get(field) is False


def _require_success(answer: dict[str, Any]) -> None:
    if _denies(answer, "success"):
        raise Unavailable("Band answered that it did not succeed", 200)


def _unreadable() -> Unavailable:
    return Unavailable("Band's answer could not be read")


def _endless() -> Unavailable:
    return Unavailable("Band's list did not come to an end")
