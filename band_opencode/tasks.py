"""Background work: tasks that cannot end in silence, the one retry policy, and keeping calls to a steady pace."""

import asyncio
import contextvars
import math
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import structlog

from band_opencode.core.errors import FatalError

FIRST_DELAY_S = 0.1
EARLY_TROUBLE_S = 60.0
LONGEST_EARLY_DELAY_S = 5.0
LONGEST_DELAY_S = 20.0
STABLE_AFTER_S = 10.0


class Backoff:
    """Quick at first, at most 5 s during the first minute of trouble, and at most 20 s after that.

    It starts over after a try that worked for 10 s. Each delay is cut by up to half, so that clients spread out.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._delay_s = FIRST_DELAY_S
        self._trouble_began_at = 0.0
        self._try_began_at: float | None = None

    def next_delay(self, at_least_s: float | None = None, was_working: bool = True) -> float:
        """Call it when a try has failed. `at_least_s` is a pause that the other side asked for.

        A try that only waited for an answer passes `was_working=False`, so that a timeout does not count as lasting.
        """
        now = self._clock()
        if self._try_began_at is None or (was_working and now - self._try_began_at >= STABLE_AFTER_S):
            self._trouble_began_at, self._delay_s = now, FIRST_DELAY_S
        else:
            is_early = now - self._trouble_began_at < EARLY_TROUBLE_S
            self._delay_s = min(self._delay_s * 2, LONGEST_EARLY_DELAY_S if is_early else LONGEST_DELAY_S)
        delay_s = max(self._delay_s * random.uniform(0.5, 1), at_least_s or 0)
        self._try_began_at = now + delay_s
        return delay_s

    async def wait(self, at_least_s: float | None = None, was_working: bool = True) -> None:
        await asyncio.sleep(self.next_delay(at_least_s, was_working))


log = structlog.get_logger()

Work = Callable[[], Awaitable[object]]
ErrorTypes = tuple[type[Exception], ...]


async def run_to_end(name: str, work: Work, fatal: ErrorTypes = (FatalError,)) -> None:
    """Start `work` again each time it raises, until it returns. Only a `fatal` error is passed on."""
    backoff = Backoff()
    while True:
        try:
            await work()
            return
        except fatal:
            raise
        except (Exception, asyncio.CancelledError):
            if _is_cancelled():  # this task itself, and not just something that it waited for
                raise
            delay_s = backoff.next_delay()
            log.exception("a background task failed; starting it again", task=name, in_s=round(delay_s, 1))
        await asyncio.sleep(delay_s)


async def supervise(name: str, work: Work, fatal: ErrorTypes = (FatalError,)) -> NoReturn:
    """Keep `work` running, whether it raises or returns. Ends only by cancellation or with a `fatal` error."""

    async def run_forever() -> NoReturn:
        # In a task of its own, because work that uses anyio can swallow a cancellation and return.
        life = asyncio.ensure_future(work())
        try:
            await asyncio.wait([life])
        finally:
            life.cancel()
            await life
        raise RuntimeError("The task returned, and it should run until it is cancelled")

    while True:
        await run_to_end(name, run_forever, fatal)


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class Tasks:
    """Unlike a TaskGroup, one task's bug does not cancel the others. Only what ends their owner reaches `failure`."""

    def __init__(self, *also_fatal: type[Exception]) -> None:
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._fatal: ErrorTypes = (FatalError, *also_fatal)
        self._running: set[asyncio.Task[None]] = set()
        self._context = contextvars.copy_context()  # so that no task logs under the room that happened to start it

    def spawn(self, work: Coroutine[Any, Any, None], **log_context: str | None) -> asyncio.Task[None]:
        """Run `work` once. If it raises, that is logged."""
        context = self._context.copy()
        context.run(structlog.contextvars.bind_contextvars, **log_context)
        task = asyncio.create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._finished, context=context)
        return task

    def run_to_end(self, name: str, work: Work, **log_context: str | None) -> asyncio.Task[None]:
        """For work that has an end, and must reach it."""
        return self.spawn(run_to_end(name, work, self._fatal), **log_context)

    def supervise(self, name: str, work: Work, **log_context: str | None) -> asyncio.Task[None]:
        """For work that lasts as long as its owner."""
        return self.spawn(supervise(name, work, self._fatal), **log_context)

    @contextmanager
    def carrying_on(self, **log_context: str | None) -> Iterator[None]:
        """For one step of many: if it raises, that is logged and the next step follows."""
        try:
            yield
        except self._fatal:
            raise
        except Exception:
            log.exception("a background task failed", **log_context)

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    async def close(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, self._fatal):
            self.fail(error)
        elif error:
            log.error("a background task failed", exc_info=error)


class Pacer:
    """Spaces out calls, such as the idle checks of all agents in the process.

    With `in_batches`, a long line moves once a second, since waking from idle costs about as much CPU as a call does.
    """

    def __init__(self, per_second: float, *, in_batches: bool = False) -> None:
        self._in_batches = in_batches
        self._gap_s = 1 / per_second
        self._next_at = 0.0

    async def wait(self, at_least_s: float) -> None:
        await asyncio.sleep(at_least_s)
        now = asyncio.get_running_loop().time()
        slot = max(now, self._next_at)
        self._next_at = slot + self._gap_s
        if self._in_batches and slot - now > 1:
            slot = math.ceil(slot)
        await asyncio.sleep(slot - now)
