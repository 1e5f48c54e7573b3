"""Each daemon answers on a Unix socket of its own in the state folder: connect, and read its status as JSON."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from band_opencode.core.errors import FatalError
from band_opencode.core.status import DaemonStatus
from band_opencode.ops.local_socket import TIMEOUT_S, connected, serve_locally, sockets_in

KIND = "daemon"


def serve_status(state_dir: Path, status: Callable[[], DaemonStatus]) -> AbstractAsyncContextManager[None]:
    async def answer(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps(asdict(status())).encode())

    return serve_locally(state_dir, KIND, answer)


def read_statuses(state_dir: Path) -> list[DaemonStatus]:
    """One entry for each daemon that is running on this folder."""
    statuses = []
    for path in sockets_in(state_dir, KIND):
        try:
            with connected(path) as connection, connection.makefile("rb") as reply:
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
