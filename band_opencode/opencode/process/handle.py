"""One process's life, from a room's first asking for it: waiting in the pool, starting, and ending."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

import structlog

from band_opencode.core.events import Hint
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.process.pool import Lease, Pool
from band_opencode.opencode.protocol import RoomContext

log = structlog.get_logger()

Client = TypeVar("Client")
# Starts a process and gives its client. It calls its argument when the process is of no more use.
Launch = Callable[[Callable[[], None]], AbstractAsyncContextManager[Client]]


class Broken(Problem):
    """The process died or fell silent, and is being ended. Another may do better."""


class ProcessHandle(Generic[Client]):
    def __init__(self, launch: Launch[Client], pool: Pool, context: RoomContext) -> None:
        self._client: Client | None = None
        self._failure: Problem = Broken("OpenCode's process ended. Try again.")
        self._started_or_failed = asyncio.Event()
        self.lease: Lease = pool.join(lambda: self._run(launch, context))
        self.lease.task.add_done_callback(lambda _: self._started_or_failed.set())

    @property
    def running(self) -> Client | None:
        return None if self.lease.is_ending else self._client

    async def ready(self) -> Client:
        await self.lease.use()
        await self._started_or_failed.wait()
        if self._client is None:
            raise self._failure
        return self._client

    async def wait_if_ending(self) -> None:
        """Nothing in OpenCode keeps two processes from writing to one session."""
        if self.lease.is_ending:
            await asyncio.wait([self.lease.task])

    async def _run(self, launch: Launch[Client], context: RoomContext) -> None:
        structlog.contextvars.unbind_contextvars("turn")  # the process outlives the turn that asked for it
        try:
            async with launch(self.lease.end) as self._client:
                self._started_or_failed.set()
                await asyncio.Future()  # until the lease ends
        except Problem as problem:
            self._failure = problem
        except OSError as error:
            log.error("could not run opencode", cause=error)
            self._failure = Problem(f"I could not start OpenCode: {error.strerror}.")
        finally:
            if self._client:
                self._client = None
                asyncio.get_running_loop().call_soon(context.notify, Hint())
