"""Band's WebSocket: Phoenix Channels V2, one connection per agent."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

from starlette.responses import JSONResponse, Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from band_opencode.standins.band.records import Json, Member, Refusal, new_id
from band_opencode.standins.band.world import World
from band_opencode.standins.hosting import HANG_UP

MAX_UNSENT_FRAMES = 100_000
_AGENT_TOPICS = ("agent_control", "agent_rooms", "agent_contacts")
_ROOM_TOPICS = ("chat_room", "room_participants")


class _Connection:
    def __init__(self, socket: WebSocket, agent: Member, one_way_s: Callable[[], float]) -> None:
        self.agent = agent
        self.join_refs: dict[str, str | None] = {}
        """By joined topic."""
        self.cut: Callable[[], None] = socket.scope[HANG_UP]
        self.overshoot_s = 0.0
        self._socket = socket
        self._one_way_s = one_way_s
        self._unsent: asyncio.Queue[tuple[float, str | int]] = asyncio.Queue(MAX_UNSENT_FRAMES)

    def send(self, join_ref: str | None, ref: str | None, topic: str, event: str, payload: Json) -> None:
        self._enqueue(json.dumps([join_ref, ref, topic, event, payload], ensure_ascii=False))

    def end_channel(self, topic: str, event: str) -> None:
        if topic in self.join_refs:
            join_ref = self.join_refs.pop(topic)
            self.send(join_ref, join_ref, topic, event, {})

    def close(self, code: int) -> None:
        """Close in good order, after the frames that are already on their way."""
        self._enqueue(code)

    async def write(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The peer went first.
            while True:
                due, frame = await self._unsent.get()
                if (wait := due - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                if isinstance(frame, int):
                    await self._socket.close(frame)
                    return
                self.overshoot_s = time.monotonic() - due
                await self._socket.send_text(frame)

    def _enqueue(self, frame: str | int) -> None:
        try:
            self._unsent.put_nowait((time.monotonic() + self._one_way_s(), frame))
        except asyncio.QueueFull:
            self.cut()


class Sockets:
    def __init__(self, world: World, one_way_s: Callable[[], float]) -> None:
        self.silence_limit_s = 45.0
        self.pushes_to_drop = 0
        self.room_joins_to_crash = 0
        self.announces_supersede = True
        """On Band, the close can outrun the event."""
        # Band's sources disagree on these two, so a client has to cope with either setting.
        self.pushes_carry_join_ref = True
        self.pushes_carry_attachments = True
        self._world = world
        self._one_way_s = one_way_s
        self._connections: dict[str, _Connection] = {}

    def joined(self, agent: Member, topic: str) -> bool:
        connection = self._connections.get(agent.id)
        return connection is not None and topic in connection.join_refs

    def connected(self, agent: Member) -> bool:
        return agent.id in self._connections

    def overshoot_s(self, agent: Member) -> float:
        """How much longer than the set latency the agent's last frame was held, since timers fire late."""
        return self._connections[agent.id].overshoot_s

    def push(self, agent: Member, topic: str, event: str, payload: Json) -> None:
        if not self.joined(agent, topic):
            return
        if event == "message_created":
            if self.pushes_to_drop:
                self.pushes_to_drop -= 1
                return
            if not self.pushes_carry_attachments:
                del payload["attachments"]
        connection = self._connections[agent.id]
        join_ref = connection.join_refs[topic] if self.pushes_carry_join_ref else None
        connection.send(join_ref, None, topic, event, payload)

    def drop(self, agent: Member | None) -> None:
        for agent_id in [agent.id] if agent else list(self._connections):
            if connection := self._connections.pop(agent_id, None):
                connection.cut()

    def crash_channel(self, agent: Member, topic: str) -> None:
        if not self.joined(agent, topic):
            raise LookupError(f"{agent.name} has not joined {topic}")
        self._connections[agent.id].end_channel(topic, "phx_error")

    def supersede(self, agent: Member) -> None:
        notice = {
            "reason": "session.already_connected",
            "message": "A newer connection for this agent took over.",
            "retryable": False,
            "correlation_id": new_id(),
        }
        if self.announces_supersede:
            self.push(agent, f"agent_control:{agent.id}", "supersede", notice)
        if connection := self._connections.pop(agent.id, None):
            connection.close(1001)

    async def serve(self, socket: WebSocket) -> None:
        try:
            agent = self._admit(socket)
        except Refusal as refusal:
            is_bare = refusal.status == 403
            await socket.send_denial_response(
                Response(None, 403) if is_bare else JSONResponse(refusal.body, refusal.status)
            )
            return
        await socket.accept()
        if socket.query_params.get("vsn") != "2.0.0":
            await socket.close(1011)
            return
        self.supersede(agent)
        connection = self._connections[agent.id] = _Connection(socket, agent, self._one_way_s)
        writer = asyncio.create_task(connection.write())
        try:
            await self._read(socket, connection)
        except TimeoutError:
            connection.cut()
        finally:
            writer.cancel()
            if self._connections.get(agent.id) is connection:
                del self._connections[agent.id]
            self._world.changes.notify()

    def _admit(self, socket: WebSocket) -> Member:
        query = socket.query_params
        agent = self._world.holder_of(socket.headers.get("x-api-key") or query.get("api_key", ""))
        if not agent or agent.type != "Agent" or query.get("agent_id", agent.id) != agent.id:
            raise Refusal(403, "forbidden", "Authentication failed")
        on_conflict = query.get("on_conflict", "supersede")
        if on_conflict not in ("supersede", "reject"):
            raise Refusal(400, "invalid_on_conflict", "on_conflict must be supersede or reject")
        if on_conflict == "reject" and self.connected(agent):
            raise Refusal(409, "connection_conflict", "This agent is already connected")
        return agent

    async def _read(self, socket: WebSocket, connection: _Connection) -> None:
        while True:
            async with asyncio.timeout(self.silence_limit_s):
                message = await socket.receive()
            if message["type"] == "websocket.disconnect":
                return
            if delay := self._one_way_s():
                asyncio.get_running_loop().call_later(delay, self._receive, connection, message.get("text"))
            else:
                self._receive(connection, message.get("text"))

    def _receive(self, connection: _Connection, text: str | None) -> None:
        frame: Any = None
        with contextlib.suppress(ValueError):
            frame = json.loads(text or "")
        match frame:
            case [str() | None as join_ref, str() | None as ref, str(topic), str(event), dict()]:
                self._answer(connection, join_ref, ref, topic, event)
                self._world.changes.notify()
            case _:
                connection.close(1011)

    def _answer(self, connection: _Connection, join_ref: str | None, ref: str | None, topic: str, event: str) -> None:
        def reply(refusal: str | None = None) -> None:
            status, response = ("error", {"reason": refusal}) if refusal else ("ok", {})
            connection.send(join_ref, ref, topic, "phx_reply", {"status": status, "response": response})

        if (topic, event) == ("phoenix", "heartbeat"):
            reply()
        elif event == "phx_join":
            connection.end_channel(topic, "phx_close")  # Phoenix closes a channel that is joined a second time.
            refusal = self._join_refusal(connection.agent, topic)
            if not refusal:
                connection.join_refs[topic] = join_ref
            reply(refusal)
        elif event != "phx_leave":
            reply("unmatched topic")
        elif connection.join_refs.get(topic, join_ref) == join_ref:  # A leave for an earlier join is ignored.
            reply()
            connection.end_channel(topic, "phx_close")

    def _join_refusal(self, agent: Member, topic: str) -> str | None:
        kind, _, subject = topic.partition(":")
        if kind in _AGENT_TOPICS:
            return None if subject == agent.id else "unauthorized"
        if kind in _ROOM_TOPICS and self.room_joins_to_crash:
            self.room_joins_to_crash -= 1
            return "join crashed"
        if kind in _ROOM_TOPICS:
            return None if subject in self._world.rooms_of(agent) else "unauthorized"
        return "unmatched topic"
