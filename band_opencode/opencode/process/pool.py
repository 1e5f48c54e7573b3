"""Who may have a process: a few rooms at a time, in the order in which they asked."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from band_opencode.core.model.problems import NoProcessFree
from band_opencode.tasks import Tasks

ADMISSION_WAIT_S = 2  # then the room is told, and keeps its place


class Pool:
    def __init__(self, size: int, idle_timeout_s: float) -> None:
        self.size = size
        self.idle_timeout_s = idle_timeout_s
        self._queue: list[Lease] = []  # the first `size` are admitted
        self._tasks = Tasks()

    @property
    def shortfall(self) -> int:
        """How many rooms will still wait when the processes that are ending have gone."""
        return max(sum(not lease.is_ending for lease in self._queue) - self.size, 0)

    def join(self, work: Callable[[], Coroutine[Any, Any, None]]) -> "Lease":
        """Run `work` once there is room. Ending the lease cancels it."""
        lease = Lease(self, self._tasks, work)
        self._queue.append(lease)
        lease.task.add_done_callback(lambda _: self._leave(lease))
        self.admit_waiting()
        return lease

    def admit_waiting(self) -> None:
        """Admit those that fit, and for the others end the processes that have been idle longest."""
        for lease in self._queue[: self.size]:
            lease.admitted.set()
        idle = [lease for lease in self._queue if lease.idle_timer]
        idle.sort(key=lambda lease: lease.idle_timer.when() if lease.idle_timer else 0)
        for lease in idle[: self.shortfall]:
            lease.end()

    async def close(self) -> None:
        for lease in self._queue:
            lease.end()
        if self._queue:
            await asyncio.wait([lease.task for lease in self._queue])

    def _leave(self, lease: "Lease") -> None:
        lease.end()
        self._queue.remove(lease)
        self.admit_waiting()


class Lease:
    """A place in the queue, and then the right to one process."""

    def __init__(self, pool: Pool, tasks: Tasks, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.admitted = asyncio.Event()
        self.idle_timer: asyncio.TimerHandle | None = None
        self.is_ending = False
        self.task = tasks.spawn(self._hold(work), **structlog.contextvars.get_contextvars())
        self._pool = pool

    async def use(self) -> None:
        self._stop_timer()
        try:
            async with asyncio.timeout(ADMISSION_WAIT_S):
                await self.admitted.wait()
        except TimeoutError:
            limit = f"`max_processes` is {self._pool.size}"
            raise NoProcessFree(f"All OpenCode processes are busy with other rooms ({limit}).") from None

    def release(self) -> None:
        if not self.admitted.is_set():
            self.end()
        elif not self.idle_timer and not self.is_ending:
            self.idle_timer = asyncio.get_running_loop().call_later(self._pool.idle_timeout_s, self.end)
            self._pool.admit_waiting()

    def end(self) -> None:
        self._stop_timer()
        if not self.is_ending:  # a second cancellation would interrupt the cleaning up
            self.is_ending = True
            self.task.cancel()

    async def _hold(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await self.admitted.wait()
        await work()

    def _stop_timer(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()
            self.idle_timer = None
