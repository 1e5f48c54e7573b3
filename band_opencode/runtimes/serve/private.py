"""`run --serve`: an `opencode serve` of our own, on a loopback port with a random password, kept running."""

import asyncio
import os
import secrets
import signal
import time
from contextlib import suppress

import structlog

from band_opencode.core.errors import SetupError
from band_opencode.runtimes.process import NOT_INSTALLED, find_opencode, free_port

log = structlog.get_logger()

STOP_TIMEOUT_S = 2
LONGEST_RESTART_DELAY_S = 30


class PrivateServer:
    username = "opencode"

    def __init__(self, environment: dict[str, str]) -> None:
        if (program := find_opencode(environment)) is None:
            raise SetupError(NOT_INSTALLED)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.password = secrets.token_urlsafe(24)
        self._command = (program, "serve", "--hostname", "127.0.0.1", "--port", str(port))
        login = {"OPENCODE_SERVER_USERNAME": self.username, "OPENCODE_SERVER_PASSWORD": self.password}
        self._environment = environment | login

    async def run(self) -> None:
        delay_s = 0.5
        while True:
            started_at = time.monotonic()
            exit_code = await self._run_once()
            has_lasted = time.monotonic() - started_at > LONGEST_RESTART_DELAY_S
            delay_s = 0.5 if has_lasted else min(delay_s * 2, LONGEST_RESTART_DELAY_S)
            log.error("opencode serve exited; starting it again", exit_code=exit_code, in_s=delay_s)
            await asyncio.sleep(delay_s)

    async def _run_once(self) -> int:
        process = await asyncio.create_subprocess_exec(
            *self._command,
            env=self._environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C reaches us first, and we stop it in order
        )
        assert process.stderr
        try:
            while output := await process.stderr.read(4096):
                log.warning("opencode serve says", output=output.decode(errors="replace").strip())
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), STOP_TIMEOUT_S)
                os.killpg(process.pid, signal.SIGKILL)
