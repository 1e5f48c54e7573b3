"""When to call Band: again while it is unavailable, and at a steady pace while idle."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from band_opencode.background.retry import Backoff
from band_opencode.band.errors import Unavailable

log = structlog.get_logger()
T = TypeVar("T")


async def retry_band(what: str, call: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call for as long as Band is unavailable."""
    backoff, has_warned = Backoff(), False
    while True:
        try:
            return await call()
        except Unavailable as error:
            if not has_warned:
                log.warning("band is unavailable; retrying", what=what, cause=str(error))
                has_warned = True
            await backoff.wait(at_least_s=error.retry_after, was_working=False)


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
