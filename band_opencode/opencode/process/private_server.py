"""`run --serve`: an `opencode serve` of our own, on a loopback port with a random password, kept running."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

import structlog

from band_opencode.core.errors import SetupError
from band_opencode.opencode.process.launching import NOT_INSTALLED, USERNAME, Address, find_opencode, guarded
from band_opencode.opencode.process.plugin import with_plugin
from band_opencode.tasks import Backoff

log = structlog.get_logger()

SHORTEST_RESTART_DELAY_S = 0.5

Watchdog = Callable[[], Awaitable[str]]  # returns, with the reason, when the process has to be replaced


class PrivateServer:
    username = USERNAME

    def __init__(self, environment: dict[str, str]) -> None:
        if (program := find_opencode(environment)) is None:
            raise SetupError(NOT_INSTALLED)
        self.password = secrets.token_urlsafe(24)
        self._address = Address(self.password)
        self.url = self._address.url
        self._command = (program, "serve", *self._address.arguments)
        self._environment = with_plugin(environment) | self._address.variables

    async def run(self, watchdog: Watchdog = asyncio.Future) -> None:
        """Starts it again whenever it exits. A failure to start it is left to this task's supervisor."""
        backoff = Backoff()
        while True:
            exit_code = await self.run_once(watchdog)
            delay_s = backoff.next_delay(SHORTEST_RESTART_DELAY_S)
            log.error("opencode serve exited; starting it again", exit_code=exit_code, in_s=round(delay_s, 1))
            await asyncio.sleep(delay_s)

    async def run_once(self, watchdog: Watchdog = asyncio.Future) -> int | None:
        async with guarded(self._command, self._environment, stdio=asyncio.subprocess.DEVNULL) as process:
            exited, verdict = asyncio.create_task(log_until_exit(process)), asyncio.ensure_future(watchdog())
            try:
                await asyncio.wait([exited, verdict], return_when=asyncio.FIRST_COMPLETED)
                if verdict.done():
                    log.error("replacing opencode serve", cause=verdict.result())
            finally:
                exited.cancel()
                verdict.cancel()
        return process.returncode


async def log_until_exit(process: asyncio.subprocess.Process) -> None:
    assert process.stderr
    while output := await process.stderr.read(4096):
        log.warning("opencode serve says", output=output.decode(errors="replace").strip())
    await process.wait()
