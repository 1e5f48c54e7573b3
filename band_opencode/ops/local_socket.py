"""A daemon's Unix sockets in the state folder. Their file permissions are the guard: only its user can connect."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from band_opencode.core.errors import StorageError

TIMEOUT_S = 5
MAX_LINE_BYTES = 8_000_000
_MAX_ADDRESS_BYTES = 100

Answer = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@asynccontextmanager
async def serve_locally(state_dir: Path, kind: str, answer: Answer) -> AsyncIterator[None]:
    """Several daemons can share a folder, so the socket's name is `kind` and something random."""

    async def answer_and_close(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await answer(reader, writer)
            writer.close()
            with suppress(OSError):
                await asyncio.wait_for(writer.wait_closed(), TIMEOUT_S)
        finally:
            if writer.transport.get_write_buffer_size() or not writer.is_closing():
                writer.transport.abort()

    path = state_dir / f"{kind}-{token_hex(4)}.sock"
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            _remove_stale(state_dir, kind)
            _listen(listener, path)
        except OSError as error:
            raise StorageError(f"Cannot create {path}: {error.strerror}. Check the state folder.") from None
        server = await asyncio.start_unix_server(answer_and_close, sock=listener, limit=MAX_LINE_BYTES)
        try:
            yield
        finally:
            server.close()
            path.unlink(missing_ok=True)


def sockets_in(state_dir: Path, kind: str) -> list[Path]:
    """A daemon that was killed leaves its socket behind, and connecting to that one fails."""
    if state_dir.exists() and not os.access(state_dir, os.R_OK | os.X_OK):
        raise PermissionError(state_dir)
    return sorted(state_dir.glob(f"{kind}-*.sock"))


def _listen(listener: socket.socket, path: Path) -> None:
    """The socket gets its name only once it is private and listening, or a neighbour could take it for stale."""
    draft = path.with_suffix(".new")
    with _address(draft) as address:
        listener.bind(address)
    draft.chmod(0o600)
    listener.listen()
    draft.rename(path)


def _remove_stale(state_dir: Path, kind: str) -> None:
    for path in sockets_in(state_dir, kind):
        with suppress(OSError):
            try:
                with connected(path):
                    pass
            except ConnectionRefusedError:
                path.unlink()


@contextmanager
def connected(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as connection, _address(path) as address:
        connection.settimeout(TIMEOUT_S)
        connection.connect(address)
        yield connection


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A socket's address holds about 100 bytes. Linux can reach a deeper folder through a descriptor."""
    if len(bytes(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
