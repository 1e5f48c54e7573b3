"""Keeps calls to a steady pace."""

import asyncio
import math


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
