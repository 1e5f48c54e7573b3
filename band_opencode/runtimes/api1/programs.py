"""Runs a program as OpenCode's user, the only one who may touch a workspace. No session sees it, and no rule applies.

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
from band_opencode.core.output.text import code
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.http.wording import lost_touch

MAX_OUTPUT_CHARS = 1_000_000
CLEAN_UP_TIMEOUT_S = 5

# It starts when we are listening, and lingers so that the last output arrives. The pipe keeps pagers and colours off.
_SCRIPT = """marker=$1; directory=$2; shift 2; read -r _
{ (cd "$directory" && exec "$@") </dev/null 2>&1; printf '%s %d\\n' "$marker" "$?"; } | cat
sleep 30"""
_ENVIRONMENT = {"OPENCODE_SERVER_PASSWORD": "", "OPENCODE_PASSWORD": "", "GIT_TERMINAL_PROMPT": "0"}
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
    name, marker = code(argv[0]), token_hex(16)
    if any("\0" in argument for argument in argv):
        raise Problem(f"I cannot run {name}: an argument has a NUL character.")
    terminal = {
        "title": "band-opencode",
        "command": "env",  # given a shell here, OpenCode appends `-l` to the arguments
        "args": ["sh", "-c", _SCRIPT, "sh", marker, directory or instance.directory, *argv],
        "env": {**_ENVIRONMENT, **(environment or {})},
    }
    path = route("pty", (await instance.post("/pty", terminal))["id"])
    try:
        with instance.health.working():
            async with asyncio.timeout(timeout_s), instance.websocket(f"{path}/connect") as socket:
                await socket.recv()  # OpenCode's greeting, after which it passes input on
                await socket.send("\n")
                return await _read(socket, marker, max_chars)
    except TimeoutError:
        raise Problem(f"{name} did not finish in {timeout_s:g} s, so I stopped it.") from None
    except (WebSocketException, OSError) as error:
        raise lost_touch(name) from error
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
