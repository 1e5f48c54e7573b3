"""The server's one event stream. It only hands events on, and never waits for a room."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import aiohttp
import structlog

from band_opencode.core.status import LinkState
from band_opencode.runtimes.api1.api import PROBE_TIMEOUT_S, Api, decode

log = structlog.get_logger()

RECONNECT_AFTER_S = 1
MAX_SILENCE_S = 25  # heartbeats come every 10 s
MAX_EVENT_BYTES = 4_000_000  # a larger one is skipped, and reconciling finds what it said

_TYPE = re.compile(rb'"payload": ?\{(?:"id": ?"\w*", ?)?"type": ?"([\w.]+)"')
_UNREAD = frozenset({b"message.part.delta", b"sync", b"server.heartbeat", b"session.updated", b"session.diff"})


class EventStream:
    def __init__(self, api: Api, on_event: Callable[[str, dict[str, Any], str], None]) -> None:
        self._api = api
        self._on_event = on_event  # type, properties, directory
        self.state: LinkState = "connecting"

    async def run(self) -> None:
        while True:
            try:
                await self._listen()
                cause = "it ended"
            except aiohttp.ClientResponseError as error:
                cause = "the password was refused" if error.status == 401 else f"HTTP {error.status}"
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = type(error).__name__
            if self.state != "down":
                log.warning("opencode's event stream is down", cause=cause)
            self.state, self._api.is_suspect = "down", True
            await asyncio.sleep(RECONNECT_AFTER_S)

    async def _listen(self) -> None:
        api, timeout = self._api, aiohttp.ClientTimeout(sock_read=MAX_SILENCE_S)
        async with asyncio.timeout(PROBE_TIMEOUT_S):
            response = await api.http.get(
                api.base_url + "/global/event", headers=api.headers, timeout=timeout, raise_for_status=True
            )
        async with response:
            self.state = "up"
            log.info("opencode's event stream is up")
            async for lines in _lines(response.content):
                for line in lines:
                    self._hand_on(line)

    def _hand_on(self, line: bytearray) -> None:
        if not line.startswith(b"data:") or ((found := _TYPE.search(line)) and bytes(found[1]) in _UNREAD):
            return  # most events are token deltas, which are not worth parsing
        try:
            event = decode(line[5:])
            self._on_event(event["payload"]["type"], event["payload"].get("properties", {}), event.get("directory", ""))
        except Exception:
            log.exception("skipped an event from opencode")


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[list[bytearray]]:
    buffer, is_oversized = bytearray(), False
    async for chunk in content.iter_any():
        buffer += chunk
        if b"\n" in chunk:
            *lines, buffer = buffer.split(b"\n")
            yield lines[1:] if is_oversized else lines
            is_oversized = False
        if len(buffer) > MAX_EVENT_BYTES:
            buffer, is_oversized = bytearray(), True
