"""Each daemon answers on a Unix socket of its own in the state folder: connect, and read its status as JSON."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from secrets import token_hex

from pydantic import TypeAdapter, ValidationError

from band_opencode.core.errors import FatalError, StorageError
from band_opencode.core.status import DaemonStatus

TIMEOUT_S = 5
_PATTERN = "daemon-*.sock"
_MAX_ADDRESS_BYTES = 100


@asynccontextmanager
async def serve_status(state_dir: Path, status: Callable[[], DaemonStatus]) -> AsyncIterator[None]:
    async def answer(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            writer.write(json.dumps(asdict(status())).encode())
            writer.close()
            with suppress(OSError):
                await asyncio.wait_for(writer.wait_closed(), TIMEOUT_S)
        finally:
            if writer.transport.get_write_buffer_size() or not writer.is_closing():
                writer.transport.abort()

    path = state_dir / _PATTERN.replace("*", token_hex(4))
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            _remove_stale(state_dir)
            _listen(listener, path)
        except OSError as error:
            raise StorageError(f"Cannot create {path}: {error.strerror}. Check the state folder.") from None
        server = await asyncio.start_unix_server(answer, sock=listener)
        try:
            yield
        finally:
            server.close()
            path.unlink(missing_ok=True)


def read_statuses(state_dir: Path) -> list[DaemonStatus]:
    """One entry for each daemon that is running on this folder."""
    statuses = []
    if state_dir.exists() and not os.access(state_dir, os.R_OK | os.X_OK):
        raise PermissionError(state_dir)
    for path in sorted(state_dir.glob(_PATTERN)):
        try:
            with _connected(path) as connection, connection.makefile("rb") as reply:
                statuses.append(TypeAdapter(DaemonStatus).validate_json(reply.read()))
        except (ConnectionError, FileNotFoundError):
            continue  # it was killed, or has just left
        except (TimeoutError, BlockingIOError):
            raise FatalError(f"The daemon at {path} did not answer in {TIMEOUT_S} s. Restart it.") from None
        except ValidationError:
            raise FatalError(
                f"The daemon at {path} gave an answer that this version cannot read. Restart it."
            ) from None
    return statuses


def _listen(listener: socket.socket, path: Path) -> None:
    """The socket gets its name only once it is private and listening, or a neighbour could take it for stale."""
    draft = path.with_suffix(".new")
    with _address(draft) as address:
        listener.bind(address)
    draft.chmod(0o600)
    listener.listen()
    draft.rename(path)


def _remove_stale(state_dir: Path) -> None:
    for path in state_dir.glob(_PATTERN):
        with suppress(OSError):
            try:
                with _connected(path):
                    pass
            except ConnectionRefusedError:
                path.unlink()


@contextmanager
def _connected(path: Path) -> Iterator[socket.socket]:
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
