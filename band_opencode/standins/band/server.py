"""The stand-in as a whole: its state, its routes and its socket on one loopback port."""

from collections.abc import Callable
from typing import Self, TypeVar

from starlette.responses import JSONResponse
from starlette.routing import Router, WebSocketRoute
from starlette.types import Receive, Scope, Send

from band_opencode.standins.band import files, messages
from band_opencode.standins.band.chats import Chats
from band_opencode.standins.band.contacts import Contacts
from band_opencode.standins.band.memories import Memories
from band_opencode.standins.band.records import Member, Room, not_found
from band_opencode.standins.band.rest import route
from band_opencode.standins.band.sockets import Sockets
from band_opencode.standins.band.tasks import Boards
from band_opencode.standins.band.world import World
from band_opencode.standins.faults import Faults
from band_opencode.standins.hosting import Host

T = TypeVar("T")

_SOCKET_PATH = "/api/v1/socket/websocket"


class BandStandIn(World):
    """Serves while its `async with` block runs. Its methods play the people in the rooms, and the network."""

    def __init__(self) -> None:
        self.sockets = Sockets(self, one_way_s=lambda: self.faults.latency_s / 2)
        super().__init__(self.sockets.push)
        self.contacts = Contacts(self)
        chats = Chats(self.contacts, online=self.sockets.connected)
        table = messages.ROUTES + chats.routes + files.ROUTES + Boards().routes + Memories().routes
        routes = [route(self, *entry) for entry in table + self.contacts.routes]
        socket = WebSocketRoute(_SOCKET_PATH, self.sockets.serve)
        self.faults: Faults = Faults(Router([*routes, socket], redirect_slashes=False, default=_no_such_route))
        self._host = Host(self.faults)

    async def __aenter__(self) -> Self:
        await self.come_up()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.go_down()

    @property
    def rest_url(self) -> str:
        return self._host.url

    @property
    def ws_url(self) -> str:
        return f"ws://127.0.0.1:{self._host.port}{_SOCKET_PATH}"

    def listening(self, agent: Member, room: Room) -> bool:
        return self.sockets.joined(agent, f"chat_room:{room.id}")

    async def until(self, predicate: Callable[[], T | None], timeout: float = 30) -> T:
        return await self.changes.until(predicate, timeout)

    def drop_sockets(self, agent: Member | None = None) -> None:
        """Cut one agent's socket, or all of them, without a close frame."""
        self.sockets.drop(agent)

    def drop_pushes(self, count: int) -> None:
        """Lose the next `message_created` pushes. The messages are still stored."""
        self.sockets.pushes_to_drop = count

    def crash_channel(self, agent: Member, topic: str) -> None:
        self.sockets.crash_channel(agent, topic)

    def supersede(self, agent: Member) -> None:
        """Act as if the agent had connected from somewhere else."""
        self.sockets.supersede(agent)

    async def go_down(self) -> None:
        """Refuse connections and cut the open ones. What is stored stays."""
        await self._host.stop()

    async def come_up(self) -> None:
        await self._host.start()


async def _no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    await JSONResponse(not_found("Route").body, 404)(scope, receive, send)
