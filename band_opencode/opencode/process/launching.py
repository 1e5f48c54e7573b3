"""What it takes to start OpenCode as our own child."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from band_opencode import OPENCODE_VERSION
from band_opencode.net.ports import ReservedPort

NOT_INSTALLED = f"`opencode` is not on PATH. Install it with `npm install -g opencode-ai@{OPENCODE_VERSION}`."
USERNAME = "opencode"
STOP_TIMEOUT_S = 3
VERSION_TIMEOUT_S = 10
_REAPER = (sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py")))


def find_opencode(environment: Mapping[str, str]) -> str | None:
    program = shutil.which("opencode", path=environment.get("PATH"))
    return program and str(Path(program).absolute())


def installed_major(environment: Mapping[str, str]) -> int | None:
    """The major version of the `opencode` on PATH, if it tells. This blocks for up to a second or so."""
    if (program := find_opencode(environment)) is None:
        return None
    if "opencode-ai" in Path(program).resolve().parts:  # that npm package ends with version 1, which is slow to ask
        return 1
    try:
        command = [program, "--version"]
        said = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_TIMEOUT_S,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.match(rb"(?:opencode )?v?([0-9]{1,6})\.", said)
    return int(found[1]) if found else None


class Address:
    """Where a child's HTTP server is to listen, and how it is told so. Keep this for as long as the child may start."""

    def __init__(self, password: str) -> None:
        self._port = ReservedPort()
        self.url = f"http://{self._port.address}"
        self.arguments = ("--hostname", "127.0.0.1", "--port", str(self._port.number))
        # OpenCode 2 prefers the shorter name, so an inherited one must not stand.
        passwords = dict.fromkeys(("OPENCODE_SERVER_PASSWORD", "OPENCODE_PASSWORD"), password)
        self.variables = {"OPENCODE_SERVER_USERNAME": USERNAME, **passwords}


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
