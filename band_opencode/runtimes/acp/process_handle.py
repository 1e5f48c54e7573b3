"""One process's life, from a room's first asking for it: waiting in the pool, starting, and ending."""

import asyncio

import structlog

from band_opencode.core.events import Hint
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.acp.launcher import Launcher
from band_opencode.runtimes.acp.link import Broken
from band_opencode.runtimes.acp.pool import Lease, Pool
from band_opencode.runtimes.acp.session import AcpSession
from band_opencode.runtimes.protocol import RoomContext

log = structlog.get_logger()


class ProcessHandle:
    def __init__(self, launcher: Launcher, pool: Pool, context: RoomContext) -> None:
        self.acp: AcpSession | None = None  # while the process runs
        self._failure: Problem = Broken("OpenCode's process ended. Try again.")
        self._started_or_failed = asyncio.Event()
        self.lease: Lease = pool.join(lambda: self._run(launcher, context))
        self.lease.task.add_done_callback(lambda _: self._started_or_failed.set())

    async def ready(self) -> AcpSession:
        await self.lease.use()
        await self._started_or_failed.wait()
        if self.acp is None:
            raise self._failure
        return self.acp

    async def _run(self, launcher: Launcher, context: RoomContext) -> None:
        structlog.contextvars.unbind_contextvars("turn")  # the process outlives the turn that asked for it
        try:
            async with launcher.run(context, self.lease.end) as self.acp:
                self._started_or_failed.set()
                await asyncio.Future()  # until the lease ends
        except Problem as problem:
            self._failure = problem
        except OSError as error:
            log.error("could not run opencode acp", cause=error)
            self._failure = Problem(f"I could not start OpenCode: {error.strerror}.")
        finally:
            if self.acp:
                self.acp = None
                asyncio.get_running_loop().call_soon(context.notify, Hint())
