"""What it takes to start OpenCode as our own child."""

import asyncio
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from band_opencode import OPENCODE_VERSION

NOT_INSTALLED = f"`opencode` is not on PATH. Install it with `npm install -g opencode-ai@{OPENCODE_VERSION}`."
USERNAME = "opencode"
STOP_TIMEOUT_S = 3
_REAPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")))


def find_opencode(environment: Mapping[str, str]) -> str | None:
    program = shutil.which("opencode", path=environment.get("PATH"))
    return program and str(Path(program).absolute())


class Address:
    """Where a child's HTTP server is to listen, and how it is told so."""

    def __init__(self, password: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.arguments = ("--hostname", "127.0.0.1", "--port", str(port))
        self.variables = {"OPENCODE_SERVER_USERNAME": USERNAME, "OPENCODE_SERVER_PASSWORD": password}


@asynccontextmanager
async def guarded(
    command: Sequence[str],
    environment: Mapping[str, str],
    directory: Path | None = None,
    stdio: int = asyncio.subprocess.PIPE,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a command that, with all that it starts, outlives neither this block nor this process. Read its stderr."""
    watched, held = os.pipe()
    with os.fdopen(held, "wb") as lifeline:
        with os.fdopen(watched, "rb"):
            process = await asyncio.create_subprocess_exec(
                *(*_REAPER, str(watched), *command),
                env=environment,
                cwd=directory,
                stdin=stdio,
                stdout=stdio,
                stderr=asyncio.subprocess.PIPE,
                pass_fds=[watched],
                start_new_session=True,  # so that Ctrl-C reaches us first, and we stop it in order
            )
        try:
            yield process
        finally:
            lifeline.close()
            if process.stdin:
                process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
