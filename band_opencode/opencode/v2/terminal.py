"""Runs one of our own scripts with OpenCode's files and variables, which a confined room's shell does not have."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex

from websockets.exceptions import WebSocketException

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import route
from band_opencode.opencode.programs import CLEAN_UP_TIMEOUT_S, ENV, ENVIRONMENT, lost_touch, timed_out
from band_opencode.opencode.v2.api import Location

TIMEOUT_S = 120

# It starts when we are listening, and lingers so that the last output arrives.
_SCRIPT = """marker=$1; shift; read -r _; "$@" </dev/null 2>/dev/null | cat; echo "$marker"; sleep 30"""


async def run(location: Location, argv: Sequence[str]) -> str:
    """What it printed."""
    marker, received = token_hex(16), ""
    arguments = ["sh", "-c", _SCRIPT, "sh", marker, *argv]
    terminal = {"title": "band-opencode", "command": ENV, "args": arguments, "env": ENVIRONMENT}
    path = route("pty", (await location.send("POST", "/pty", terminal))["id"])
    try:
        async with asyncio.timeout(TIMEOUT_S), location.websocket(f"{path}/connect") as socket:
            await socket.recv()  # OpenCode's greeting, after which it passes input on
            await socket.send("\n")
            while marker not in received:
                if isinstance(frame := await socket.recv(), str):
                    received += frame
    except TimeoutError:
        raise timed_out(argv, TIMEOUT_S) from None
    except (WebSocketException, OSError) as error:
        raise lost_touch(argv) from error
    finally:
        with suppress(Problem):
            await location.send("DELETE", path, timeout=CLEAN_UP_TIMEOUT_S)
    return received.partition(marker)[0].replace("\r\n", "\n").removeprefix("\n")  # the echo of our own line
