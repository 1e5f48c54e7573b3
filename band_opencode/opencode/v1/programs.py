"""Runs a program as OpenCode's user, the only one who may touch a work folder. No session sees it, and no rule applies.

OpenCode offers this only as a terminal, which it forgets, output and all, as soon as its process exits.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from secrets import token_hex

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

from band_opencode.core.jobs import Finished
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import route
from band_opencode.opencode.programs import CLEAN_UP_TIMEOUT_S, ENV, ENVIRONMENT, check_arguments, lost_touch, timed_out
from band_opencode.opencode.v1.api import Instance

MAX_OUTPUT_CHARS = 1_000_000

# It starts when we are listening, and lingers so that the last output arrives. The pipe keeps pagers and colours off.
_SCRIPT = """marker=$1; directory=$2; shift 2; read -r _
{ (cd "$directory" && exec "$@") </dev/null 2>&1; printf '%s %d\\n' "$marker" "$?"; } | cat
sleep 30"""
_LAST_LINE_CHARS = 64  # enough for the marker and the exit code


async def run(
    instance: Instance,
    argv: Sequence[str],
    timeout_s: float,
    *,
    directory: str | None = None,
    environment: Mapping[str, str] | None = None,
    max_chars: int = MAX_OUTPUT_CHARS,
) -> Finished:
    """It has no input, and gets SIGHUP at the deadline or if this is cancelled."""
    check_arguments(argv)
    marker = token_hex(16)
    terminal = {
        "title": "band-opencode",
        "command": ENV,  # given a shell here, OpenCode appends `-l` to the arguments
        "args": ["sh", "-c", _SCRIPT, "sh", marker, directory or instance.directory, *argv],
        "env": {**ENVIRONMENT, **(environment or {})},
    }
    path = route("pty", (await instance.post("/pty", terminal))["id"])
    try:
        with instance.health.working():
            async with asyncio.timeout(timeout_s), instance.websocket(f"{path}/connect") as socket:
                await socket.recv()  # OpenCode's greeting, after which it passes input on
                await socket.send("\n")
                return await _read(socket, marker, max_chars)
    except TimeoutError:
        raise timed_out(argv, timeout_s) from None
    except (WebSocketException, OSError) as error:
        raise lost_touch(argv) from error
    finally:
        with suppress(Problem):
            await instance.call("DELETE", path, timeout=CLEAN_UP_TIMEOUT_S)


async def _read(socket: ClientConnection, marker: str, max_chars: int) -> Finished:
    last_line = re.compile(rf"{marker} (\d+)\r\n")
    kept_chars = 2 * (max_chars + _LAST_LINE_CHARS)  # a terminal turns each "\n" into "\r\n"
    received = ""
    while not (end := last_line.search(received)):
        if isinstance(frame := await socket.recv(), str):
            received = received[-kept_chars:] + frame
    output = received[: end.start()].replace("\r\n", "\n").removeprefix("\n")  # the echo of our own line
    return Finished(int(end[1]), output[-max_chars:], len(output) > max_chars)
