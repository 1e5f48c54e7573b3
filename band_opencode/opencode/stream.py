"""The server's one event stream. It only passes events on, and never waits for a room."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Iterable

import httpx
import structlog
from httpx_sse import EventSource, SSEError

from band_opencode.core.status import LinkState
from band_opencode.opencode.client import PROBE_TIMEOUT_S, Client
from band_opencode.tasks import Backoff

log = structlog.get_logger()

LONGEST_RECONNECT_DELAY_S = 1  # a try on this host costs little, and the rooms are waiting
MAX_SILENCE_S = 25  # heartbeats come every 10 s
MAX_EVENT_BYTES = 4_000_000  # a larger one is skipped, and the next observation finds what it said

_MEDIA_TYPE = "text/event-stream"
_END_OF_EVENT = b"\n\n"


class EventReader(ABC):
    def __init__(self, api: Client, path: str) -> None:
        self._api = api
        self._path = path
        self.state: LinkState = "connecting"

    async def run(self) -> None:
        """Reconnects until it is cancelled. Any error but the network's is left to its supervisor."""
        backoff = Backoff()
        while True:
            try:
                await self._listen()
                self._mark_down("it ended")
            except SSEError:  # one version answers another's route with its web page
                self._mark_down("the answer is not an event stream")
            except httpx.HTTPStatusError as error:
                status = error.response.status_code
                self._mark_down("the password was refused" if status == 401 else f"HTTP {status}")
            except (httpx.RequestError, TimeoutError) as error:
                self._mark_down(type(error).__name__)
            except Exception:
                self._mark_down("an internal error")
                raise
            await asyncio.sleep(min(backoff.next_delay(), LONGEST_RECONNECT_DELAY_S))

    def _mark_down(self, cause: str) -> None:
        if self.state != "down":
            log.warning("opencode's event stream is down", cause=cause)
        self.state, self._api.needs_probe = "down", True

    async def _listen(self) -> None:
        async with (
            asyncio.timeout(PROBE_TIMEOUT_S) as connecting,
            self._api.request("GET", self._path, read_s=MAX_SILENCE_S) as response,
        ):
            connecting.reschedule(None)
            response.raise_for_status()
            if not response.headers.get("Content-Type", "").startswith(_MEDIA_TYPE):
                raise SSEError("not an event stream")
            self.state = "up"
            log.info("opencode's event stream is up")
            # httpx-sse would buffer an event of any size, so it reads a copy of the response without the oversized.
            limited = httpx.Response(200, headers={"Content-Type": _MEDIA_TYPE}, content=self._worth_reading(response))
            async for event in EventSource(limited).aiter_sse():
                try:
                    self._dispatch(event.data)
                except Exception:
                    log.exception("skipped an event from opencode")

    async def _worth_reading(self, response: httpx.Response) -> AsyncIterator[bytes]:
        async for events in _drop_oversized(response.aiter_bytes()):
            if kept := b"".join(event + _END_OF_EVENT for event in self._select(events)):
                yield kept

    def _select(self, events: list[bytes]) -> Iterable[bytes]:
        """Of the raw events that arrived together, those to decode."""
        return events

    @abstractmethod
    def _dispatch(self, data: str) -> None: ...


async def _drop_oversized(chunks: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """The whole events that each chunk completes, without those over the limit."""
    unfinished, is_oversized = bytearray(), False
    async for chunk in chunks:
        search_from = max(len(unfinished) - 1, 0)  # the end of an event can straddle two chunks
        unfinished += chunk.replace(b"\r", b"")
        if unfinished.find(_END_OF_EVENT, search_from) >= 0:
            *events, rest = bytes(unfinished).split(_END_OF_EVENT)
            unfinished = bytearray(rest)
            yield events[1:] if is_oversized else events
            is_oversized = False
        if len(unfinished) > MAX_EVENT_BYTES:
            unfinished, is_oversized = unfinished[-1:], True
