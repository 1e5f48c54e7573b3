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

from band_opencode.background.retry import Backoff
from band_opencode.band.errors import BandError, Unavailable, wait_seconds
from band_opencode.band.http import Session
from band_opencode.band.phoenix import Channels, ConnectionLost
from band_opencode.band.upgrade import CLOSE_TIMEOUT_S, open_websocket
from band_opencode.band.wire import parse_row
from band_opencode.core.errors import SetupError
from band_opencode.core.model.chat import Message
from band_opencode.core.status import LinkState

log = structlog.get_logger()

MAX_REJOINS = 6
REMEMBERED_SIGNALS = 256

# Close codes that ask for a pause: service restart, and try again later.
_PAUSES_S: dict[int | None, tuple[float, float]] = {1012: (1, 5), 1013: (30, 60)}

ControlMode = Literal["interrupt", "stop", "play"]


class Listener(Protocol):
    """Called from the socket's reader, so no method may block. Any call can come twice."""

    def connected(self) -> None:
        """Pushes may have been missed: list the rooms, follow them and catch up."""

    def room_added(self, room_id: str) -> None: ...

    def room_removed(self, room_id: str) -> None:
        """The room is no longer followed."""

    def room_rejoined(self, room_id: str) -> None:
        """The room is followed again after a gap, in which its pushes were lost."""

    def message(self, room_id: str, message: Message) -> None: ...

    def roster_changed(self, room_id: str) -> None: ...

    def control(self, mode: ControlMode, room_id: str | None) -> None:
        """Without a room, the signal is for all of them."""


class BandSocket:
    def __init__(self, session: Session, ws_url: str, api_key: str, agent_id: str, listener: Listener) -> None:
        self.state: LinkState = "connecting"
        self._session = session
        self._url = ws_url + "?" + urlencode({"vsn": "2.0.0", "agent_id": agent_id})
        self._api_key = api_key
        self._agent_id = agent_id
        self._listener = listener
        self._channels: Channels | None = None
        self._followed: set[str] = set()
        self._rejoin_backoffs: defaultdict[str, Backoff] = defaultdict(Backoff)  # by topic
        self._seen_signals: deque[object] = deque(maxlen=REMEMBERED_SIGNALS)

    async def run(self) -> NoReturn:
        """Ends only by cancellation, or with `SetupError` when connecting again would be wrong."""
        self.state, backoff = "connecting", Backoff()
        try:
            while True:
                lost = await self._connect_once()
                delay = backoff.next_delay(at_least_s=lost.retry_after)
                log.warning("Band socket is down", reason=str(lost), retry_in_s=round(delay, 1))
                self.state = "down"
                await asyncio.sleep(delay)
        finally:
            self.state = "off"

    async def follow(self, room_id: str) -> bool:
        """False if Band refuses or the socket is down. It holds until the next `connected`."""
        if not (channels := self._channels):
            return False
        self._followed.add(room_id)
        return await channels.join(*_room_topics(room_id))

    def unfollow(self, room_id: str) -> None:
        self._followed.discard(room_id)
        for topic in _room_topics(room_id):
            self._rejoin_backoffs.pop(topic, None)
            if self._channels:
                self._channels.leave(topic)

    async def _connect_once(self) -> ConnectionLost:
        try:
            await self._serve(await open_websocket(self._session, self._url, self._api_key))
        except ConnectionLost as lost:
            return lost
        except BandError as error:
            # Band refuses a key with 403 here. A 401 comes from something in between.
            if error.status == 403:
                raise SetupError("Band refused the agent's API key. Copy it again from Band into api_key.") from None
            return ConnectionLost(str(error), error.retry_after if isinstance(error, Unavailable) else None)

    async def _serve(self, socket: ClientConnection) -> NoReturn:
        channels = self._channels = Channels(socket, self._on_push, self._on_crash)
        channels.spawn(self._join_agent_topics(channels))
        try:
            await channels.run()
        except ConnectionLost as lost:
            if pause := _PAUSES_S.get(socket.close_code):
                lost.retry_after = lost.retry_after or random.uniform(*pause)
            raise
        finally:
            self._channels = None
            self._followed.clear()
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
        if self._channels:
            self._channels.spawn(self._rejoin(self._channels, topic))

    async def _rejoin(self, channels: Channels, topic: str) -> None:
        kind, _, room_id = topic.partition(":")
        for _attempt in range(MAX_REJOINS):
            await self._rejoin_backoffs[topic].wait()
            if kind.startswith("agent_"):
                await self._join_agent_topics(channels)
                return
            if room_id not in self._followed:
                return
            if await channels.join(topic):
                _tell(self._listener.room_rejoined, room_id)
                return
        log.warning("could not rejoin a room's channel", room=room_id)

    def _on_push(self, topic: str, event: str, payload: dict[str, Any]) -> None:
        kind, _, subject = topic.partition(":")
        match kind, event, payload:
            case "chat_room", "message_created", _:
                row = parse_row(payload)
                if row and row.is_work_for(self._agent_id) and row.mentions(self._agent_id):
                    _tell(self._listener.message, subject, row.to_message())
            case "room_participants", "participant_added" | "participant_removed", _:
                _tell(self._listener.roster_changed, subject)
            case "room_participants", "room_deleted", _:
                self._on_room_gone(subject)
            case "agent_rooms", "room_removed", {"id": str(room_id)}:
                self._on_room_gone(room_id)
            case "agent_rooms", "room_added", {"id": str(room_id)}:
                _tell(self._listener.room_added, room_id)
            case "agent_control", "agent.control", {"mode": "interrupt" | "stop" | "play"}:
                self._on_control(payload)
            case "agent_control", "supersede", {"retryable": True}:
                raise ConnectionLost("Band asked for a new connection", wait_seconds(payload.get("retry_after")))
            case "agent_control", "supersede", _:
                raise SetupError("Another process took over this agent on Band. Stop that one, then restart this one.")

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
