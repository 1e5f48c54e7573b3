"""One agent's live connection to Band, kept up for as long as the agent may have it."""

import asyncio
import contextlib
import random
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, Literal, NoReturn, Protocol
from urllib.parse import urlencode

import structlog
from websockets.asyncio.client import ClientConnection

from band_opencode.band.clock import BandClock
from band_opencode.band.errors import BandError, Unavailable, wait_seconds
from band_opencode.band.http import Session
from band_opencode.band.phoenix import Channels, ConnectionLost
from band_opencode.band.upgrade import CLOSE_TIMEOUT_S, open_websocket
from band_opencode.band.wire import parse_row, title_of
from band_opencode.core.errors import SetupError
from band_opencode.core.model.chat import Message
from band_opencode.core.status import LinkState
from band_opencode.tasks import Backoff

log = structlog.get_logger()

GOING_AWAY = 1001  # a server that shuts down closes with it, and so does one that evicts us
CONFLICTS_TO_BELIEVE = 5  # Band can take a moment to forget our own last connection
CONFLICT_RECHECK_S = 1.0
REMEMBERED_SIGNALS = 256

# Close codes that ask for a pause: service restart, and try again later.
_PAUSES_S: dict[int | None, tuple[float, float]] = {1012: (1, 5), 1013: (30, 60)}

_TAKEN_OVER = "Another process took over this agent on Band. Stop that one, then reload or restart this one."

ControlMode = Literal["interrupt", "stop", "play"]


class Listener(Protocol):
    """Called from the socket's reader, so no method may block. Any call can come twice."""

    def connected(self) -> None:
        """Pushes may have been missed: list the rooms, follow them and catch up."""

    def upgrade_forbidden(self) -> None:
        """Either the key is refused, or something in front of Band is in the way."""

    def room_added(self, room_id: str, title: str) -> None: ...

    def room_removed(self, room_id: str) -> None:
        """The room is no longer followed."""

    def room_rejoined(self, room_id: str) -> None:
        """The room is followed again after a gap, in which its pushes were lost."""

    def message(self, room_id: str, message: Message) -> None: ...

    def roster_changed(self, room_id: str) -> None: ...

    def control(self, mode: ControlMode, room_id: str | None) -> None:
        """Without a room, the signal is for all of them."""


class BandSocket:
    def __init__(
        self, session: Session, ws_url: str, api_key: str, agent_id: str, clock: BandClock, listener: Listener
    ) -> None:
        self.state: LinkState = "connecting"
        self._session = session
        self._url = ws_url + "?" + urlencode({"vsn": "2.0.0", "agent_id": agent_id})
        self._api_key = api_key
        self._agent_id = agent_id
        self._clock = clock
        self._listener = listener
        self._channels: Channels | None = None
        self._followed: set[str] = set()
        self._rejoining: set[str] = set()
        self._rejoin_backoffs: defaultdict[str, Backoff] = defaultdict(Backoff)  # by room, or the agent's id
        self._may_be_evicted = False
        self._conflicts = 0
        self._seen_signals: deque[object] = deque(maxlen=REMEMBERED_SIGNALS)

    async def run(self) -> NoReturn:
        """Ends only by cancellation, or with `SetupError` when connecting again would be wrong."""
        backoff = Backoff()
        self.state = "connecting"
        try:
            while True:
                lost = await self._connect_once()
                delay = backoff.next_delay(at_least_s=lost.retry_after, was_working=self._is_up())
                log.warning("Band socket is down", reason=str(lost), retry_in_s=round(delay, 1))
                self.state = "down"
                await asyncio.sleep(delay)
        finally:
            self.state = "off"

    def _is_up(self) -> bool:
        return self.state == "up"

    async def follow(self, room_id: str) -> bool:
        """False if the socket is down, or Band refuses, which is tried again. It holds until the next `connected`."""
        if not (channels := self._channels):
            return False
        self._followed.add(room_id)
        if is_joined := await channels.join(*_room_topics(room_id)):
            self._rejoining.discard(room_id)
        elif channels is self._channels:
            self._rejoin_soon(channels, room_id)
        return is_joined

    def unfollow(self, room_id: str) -> None:
        self._followed.discard(room_id)
        self._rejoining.discard(room_id)
        self._rejoin_backoffs.pop(room_id, None)
        if self._channels:
            for topic in _room_topics(room_id):
                self._channels.leave(topic)

    async def _connect_once(self) -> ConnectionLost:
        # After what may have been an eviction, Band is asked to turn us away and not our successor.
        url = f"{self._url}&on_conflict=reject" if self._may_be_evicted else self._url
        try:
            await self._serve(await open_websocket(self._session, url, self._api_key))
        except ConnectionLost as lost:
            return lost
        except BandError as error:
            return self._not_connected(error)

    def _not_connected(self, error: BandError) -> ConnectionLost:
        if error.code == "connection_conflict":
            self._conflicts += 1
            if self._conflicts >= CONFLICTS_TO_BELIEVE:
                raise SetupError(_TAKEN_OVER) from None
            return ConnectionLost(str(error), CONFLICT_RECHECK_S)
        if error.status == 403:
            _tell(self._listener.upgrade_forbidden)
        return ConnectionLost(str(error), error.retry_after if isinstance(error, Unavailable) else None)

    async def _serve(self, socket: ClientConnection) -> NoReturn:
        channels = self._channels = Channels(socket, self._on_push, self._on_crash)
        channels.spawn(self._join_agent_topics(channels))
        try:
            await channels.run()
        except ConnectionLost as lost:
            self._may_be_evicted, self._conflicts = socket.close_code == GOING_AWAY, 0
            if pause := _PAUSES_S.get(socket.close_code):
                lost.retry_after = lost.retry_after or random.uniform(*pause)
            raise
        finally:
            self._channels = None
            self._followed.clear()
            self._rejoining.clear()
            self._rejoin_backoffs.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT_S):
                    await socket.close()
            socket.transport.abort()

    async def _join_agent_topics(self, channels: Channels) -> None:
        # Control comes first, so that a supersede is never missed.
        if not await channels.join(f"agent_control:{self._agent_id}", f"agent_rooms:{self._agent_id}"):
            raise ConnectionLost("the agent's own channels could not be joined")
        self.state = "up"
        _tell(self._listener.connected)

    def _on_crash(self, topic: str) -> None:
        kind, _, subject = topic.partition(":")
        if not (channels := self._channels):
            return
        if kind.startswith("agent_"):
            channels.spawn(self._rejoin_agent_topics(channels))
        else:
            self._rejoin_soon(channels, subject)

    async def _rejoin_agent_topics(self, channels: Channels) -> None:
        await self._rejoin_backoffs[self._agent_id].wait()
        await self._join_agent_topics(channels)

    def _rejoin_soon(self, channels: Channels, room_id: str) -> None:
        if room_id in self._followed and room_id not in self._rejoining and channels.is_open:
            self._rejoining.add(room_id)
            channels.spawn(self._rejoin(room_id))

    async def _rejoin(self, room_id: str) -> None:
        while room_id in self._rejoining:
            await self._rejoin_backoffs[room_id].wait()
            if room_id in self._rejoining and await self.follow(room_id):
                _tell(self._listener.room_rejoined, room_id)

    def _on_push(self, topic: str, event: str, payload: dict[str, Any]) -> None:
        kind, _, subject = topic.partition(":")
        match kind, event, payload:
            case "chat_room", "message_created", _:
                row = parse_row(payload)
                if row and row.is_work_for(self._agent_id) and row.mentions(self._agent_id):
                    if payload.get("inserted_at"):
                        self._clock.pushed(row.sent_at)
                    _tell(self._listener.message, subject, row.to_message())
            case "room_participants", "participant_added" | "participant_removed", _:
                _tell(self._listener.roster_changed, subject)
            case "room_participants", "room_deleted", _:
                self._on_room_gone(subject)
            case "agent_rooms", "room_removed", {"id": str(room_id)}:
                self._on_room_gone(room_id)
            case "agent_rooms", "room_added", {"id": str(room_id)}:
                _tell(self._listener.room_added, room_id, title_of(payload))
            case "agent_control", "agent.control", {"mode": "interrupt" | "stop" | "play"}:
                self._on_control(payload)
            case "agent_control", "supersede", {"retryable": True}:
                raise ConnectionLost("Band asked for a new connection", wait_seconds(payload.get("retry_after")))
            case "agent_control", "supersede", _:
                raise SetupError(_TAKEN_OVER)

    def _on_room_gone(self, room_id: str) -> None:
        self.unfollow(room_id)
        _tell(self._listener.room_removed, room_id)

    def _on_control(self, signal: dict[str, Any]) -> None:
        room_id = signal.get("room_id") or None
        if not isinstance(room_id, str) and (room_id or signal.get("scope") != "agent"):
            log.warning("skipped a control signal that names no room")
            return
        if correlation_id := signal.get("correlation_id"):
            key = (correlation_id, signal["mode"], room_id)
            if key in self._seen_signals:
                return
            self._seen_signals.append(key)
        _tell(self._listener.control, signal["mode"], room_id)


def _room_topics(room_id: str) -> tuple[str, str]:
    return f"chat_room:{room_id}", f"room_participants:{room_id}"


def _tell(callback: Callable[..., None], *arguments: object) -> None:
    try:
        callback(*arguments)
    except Exception:
        log.exception("a Band event could not be handled")
