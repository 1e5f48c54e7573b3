"""Phoenix Channels V2 over one WebSocket connection: joins, leaves and heartbeats."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, NoReturn

import structlog
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from band_opencode.net.json_text import parse_json

log = structlog.get_logger()

HEARTBEAT_INTERVAL_S = 20.0
HEARTBEAT_TIMEOUT_S = 10.0
JOIN_TIMEOUT_S = 30.0
MAX_UNSENT_FRAMES = 100_000


class ConnectionLost(Exception):
    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


@dataclass(slots=True)
class _Channel:
    ref: str
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Channels:
    """Lives as long as its connection. `on_push` gets a topic, an event and its payload; `on_crash` a topic."""

    def __init__(
        self,
        socket: ClientConnection,
        on_push: Callable[[str, str, dict[str, Any]], None],
        on_crash: Callable[[str], None],
    ) -> None:
        self._socket = socket
        self._on_push = on_push
        self._on_crash = on_crash
        self._refs = map(str, itertools.count(1))
        self._channels: dict[str, _Channel] = {}
        self._unsent: asyncio.Queue[str] = asyncio.Queue(MAX_UNSENT_FRAMES)
        self._heartbeat_answered = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    @property
    def is_open(self) -> bool:
        return not self._ended.done()

    async def run(self) -> NoReturn:
        """Raises whatever ends the connection first."""
        for job in (self._read(), self._write(), self._beat()):
            self.spawn(job)
        try:
            raise await self._ended
        finally:
            for topic in list(self._channels):
                self._forget(topic)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def spawn(self, job: Coroutine[Any, Any, None]) -> None:
        """Run a job for as long as the connection lasts. If the job raises, the connection ends."""
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._job_done)

    def end(self, cause: BaseException) -> None:
        if self.is_open:
            self._ended.set_result(cause)

    async def join(self, *topics: str) -> bool:
        """Sends the joins at once, in order, and skips topics that are joined or being joined."""
        if not self.is_open:
            return False
        for topic in topics:
            if topic not in self._channels:
                channel = self._channels[topic] = _Channel(next(self._refs))
                self._send(channel.ref, channel.ref, topic, "phx_join")
        wanted = {topic: self._channels[topic] for topic in topics}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(JOIN_TIMEOUT_S):
                for channel in wanted.values():
                    await channel.answered.wait()
        for topic, channel in wanted.items():
            if not channel.answered.is_set():
                self.leave(topic)
        return all(self._channels.get(topic) is channel for topic, channel in wanted.items())

    def leave(self, topic: str) -> None:
        if channel := self._forget(topic):
            self._send(channel.ref, next(self._refs), topic, "phx_leave")

    def _forget(self, topic: str) -> _Channel | None:
        if channel := self._channels.pop(topic, None):
            channel.answered.set()
        return channel

    def _job_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.end(error)

    def _send(self, join_ref: str | None, ref: str, topic: str, event: str) -> None:
        try:
            self._unsent.put_nowait(json.dumps([join_ref, ref, topic, event, {}]))
        except asyncio.QueueFull:
            self.end(ConnectionLost("Band stopped reading"))

    async def _write(self) -> None:
        # A failed write is not the end: what Band sent before it closed, a supersede perhaps, is still to be read.
        with contextlib.suppress(ConnectionClosed):
            while True:
                await self._socket.send(await self._unsent.get())

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_S)
            self._heartbeat_answered.clear()
            self._send(None, next(self._refs), "phoenix", "heartbeat")
            try:
                async with asyncio.timeout(HEARTBEAT_TIMEOUT_S):
                    await self._heartbeat_answered.wait()
            except TimeoutError:
                raise ConnectionLost("Band did not answer a heartbeat") from None

    async def _read(self) -> None:
        with contextlib.suppress(ConnectionClosed):
            async for frame in self._socket:
                match parse_json(frame) if isinstance(frame, str) else None:
                    case [join_ref, ref, str(topic), str(event), dict(payload)]:
                        self._receive(join_ref, ref, topic, event, payload)
                    case _:
                        log.warning("skipped a malformed frame from Band")
        raise ConnectionLost(f"the connection closed with code {self._socket.close_code}")

    def _receive(self, join_ref: object, ref: object, topic: str, event: str, payload: dict[str, Any]) -> None:
        if topic == "phoenix":
            self._heartbeat_answered.set()
            return
        channel = self._channels.get(topic)
        if not channel or join_ref not in (None, channel.ref):
            return  # It belongs to an earlier join.
        if event in ("phx_error", "phx_close"):
            self._forget(topic)
            self._on_crash(topic)
        elif event != "phx_reply":
            self._on_push(topic, event, payload)
        elif ref == channel.ref and payload.get("status") == "ok":
            channel.answered.set()
        elif ref == channel.ref:
            log.warning("Band refused a channel", topic=topic, reason=str(payload.get("response"))[:200])
            self._forget(topic)
