"""A room's proxy. It listens on no port of the host: only on Unix sockets, and on ports inside the room's sandboxes."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from band_opencode.confine.network.dialling import Dialler
from band_opencode.confine.network.exchange import HEAD_TIMEOUT_S, IDLE_TIMEOUT_S, Exchange
from band_opencode.confine.network.wiring import FOR_WEB_TOOLS, MAX_FORWARDS, Network
from band_opencode.core import confinement
from band_opencode.core.events import HostRefused
from band_opencode.core.hosts import Allowed, Destination
from band_opencode.tasks import Tasks

# More of either wait their turn, so that a room cannot use up the bridge's file descriptors.
MAX_CONNECTIONS = 128
MAX_COMMANDS = 16
MAX_REFUSALS_TOLD = 20  # for one command

Notify = Callable[[HostRefused], object]


@asynccontextmanager
async def serving(
    network: Network | None, environment: Mapping[str, str], notify: Notify, *socket_names: str
) -> AsyncIterator[None]:
    """`environment` is the bridge's, which may name a company's proxy. With no `network`, this does nothing."""
    async with AsyncExitStack() as stack:
        if network:
            proxy, tasks = _Proxy(network, environment, notify), Tasks()
            listeners = {name: stack.enter_context(_listen(network.sockets(), name)) for name in socket_names}
            stack.push_async_callback(tasks.close)
            for name, listener in listeners.items():
                stack.callback((network.folder / name).unlink, missing_ok=True)
                serve = proxy.serve_web_tools if name == FOR_WEB_TOOLS else proxy.serve_commands
                tasks.run_to_end("a confined room's proxy", partial(serve, listener))
        yield


class _Proxy:
    def __init__(self, network: Network, environment: Mapping[str, str], notify: Notify) -> None:
        self._dialler = Dialler(Allowed(network.allow), environment)
        self._forwards = network.forwards()
        self._notify = notify
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS)

    async def serve_web_tools(self, listener: socket.socket) -> None:
        await _accept(listener, self._connections, partial(self._serve_connection, None, self._notify))

    async def serve_commands(self, listener: socket.socket) -> None:
        await _accept(listener, asyncio.Semaphore(MAX_COMMANDS), self._serve_command)

    async def _serve_command(self, doorway: socket.socket) -> None:
        """Serves the ports that `doorway.py` hands over until its command ends, then tells it what was refused."""
        loop, tasks, refusals = asyncio.get_running_loop(), Tasks(), list[HostRefused]()

        def note(refusal: HostRefused) -> None:
            if refusal not in refusals and len(refusals) < MAX_REFUSALS_TOLD:
                refusals.append(refusal)
                self._notify(refusal)

        async with AsyncExitStack() as stack:
            listeners = [stack.enter_context(listener) for listener in await _receive_listeners(doorway)]
            stack.push_async_callback(tasks.close)
            for listener in listeners:
                serve = partial(self._serve_connection, self._forwards.get(listener.getsockname()), note)
                tasks.spawn(_accept(listener, self._connections, serve))
            await loop.sock_recv(doorway, 1)
        await loop.sock_sendall(doorway, "".join(f"\n{confinement.refusal(one)}\n" for one in refusals).encode())

    async def _serve_connection(self, forward: Destination | None, notify: Notify, connection: socket.socket) -> None:
        _, writer = client = await asyncio.open_connection(sock=connection)
        try:
            await Exchange(client, self._dialler, notify).serve(forward)
            writer.close()
            async with asyncio.timeout(IDLE_TIMEOUT_S):
                await writer.wait_closed()
        finally:
            writer.transport.abort()


async def _accept(
    listener: socket.socket, places: asyncio.Semaphore, serve: Callable[[socket.socket], Awaitable[None]]
) -> None:
    async def serve_one(connection: socket.socket) -> None:
        with suppress(OSError):
            await serve(connection)

    def leave(connection: socket.socket, _: object) -> None:
        connection.close()
        places.release()

    tasks = Tasks()
    listener.setblocking(False)
    try:
        while True:
            await _until_readable(listener)
            await places.acquire()
            try:
                connection, _ = listener.accept()
            except OSError:
                places.release()
                raise
            connection.setblocking(False)
            tasks.spawn(serve_one(connection)).add_done_callback(partial(leave, connection))
    finally:
        await tasks.close()


async def _receive_listeners(doorway: socket.socket) -> list[socket.socket]:
    async with asyncio.timeout(HEAD_TIMEOUT_S):
        await _until_readable(doorway)
    _, numbers, _, _ = socket.recv_fds(doorway, 1, 1 + MAX_FORWARDS)
    # asyncio turns on TCP_NODELAY only for sockets that name their protocol.
    return [socket.socket(proto=socket.IPPROTO_TCP, fileno=number) for number in numbers]


async def _until_readable(sock: socket.socket) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sock, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(sock)


def _listen(folder: Path, name: str) -> socket.socket:
    """A socket's path may have only 107 bytes, so the folder goes by a short name."""
    (folder / name).unlink(missing_ok=True)
    opened = os.open(folder, os.O_PATH)
    try:
        return socket.create_server(f"/proc/self/fd/{opened}/{name}", family=socket.AF_UNIX)
    finally:
        os.close(opened)
