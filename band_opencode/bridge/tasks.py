"""Background work that belongs to an agent, and the retry policy for Band's REST calls."""

import asyncio
import contextvars
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

import structlog

from band_opencode.band.errors import KeyRefused, Unavailable
from band_opencode.core.errors import FatalError

log = structlog.get_logger()
T = TypeVar("T")

FIRST_RETRY_S = 0.25
LONGEST_RETRY_S = 15


class Tasks:
    """Unlike a TaskGroup, one task's bug does not cancel the others. Only what ends the agent reaches `failure`."""

    def __init__(self) -> None:
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._running: set[asyncio.Task[None]] = set()
        self._context = contextvars.copy_context()  # so that no task logs under the room that happened to start it

    def spawn(self, work: Coroutine[Any, Any, None], **log_context: str | None) -> asyncio.Task[None]:
        context = self._context.copy()
        context.run(structlog.contextvars.bind_contextvars, **log_context)
        task = asyncio.create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._finished, context=context)
        return task

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, FatalError | KeyRefused):
            self.fail(error)
        elif error:
            log.error("a background task failed", exc_info=error)

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


def delays() -> Iterator[float]:
    delay = FIRST_RETRY_S
    while True:
        yield delay * random.uniform(1, 1.3)
        delay = min(delay * 1.6, LONGEST_RETRY_S)


async def retry_band(what: str, call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call for as long as Band is unavailable."""
    waits, has_warned = delays(), False
    while True:
        try:
            return await call()
        except Unavailable as error:
            if not has_warned:
                log.warning("band is unavailable; retrying", what=what, cause=str(error))
                has_warned = True
            await asyncio.sleep(max(next(waits), error.retry_after or 0))


class Pacer:
    """Spaces out the idle checks of all agents in the process."""

    def __init__(self, per_second: float) -> None:
        self._gap_s = 1 / per_second
        self._next_at = 0.0

    async def wait(self, at_least_s: float) -> None:
        await asyncio.sleep(at_least_s)
        now = asyncio.get_running_loop().time()
        slot = max(now, self._next_at)
        self._next_at = slot + self._gap_s
        await asyncio.sleep(slot - now)
