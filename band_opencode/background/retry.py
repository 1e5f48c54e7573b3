"""The one retry policy, for calls, connections, tasks and processes."""

import asyncio
import random
import time
from collections.abc import Callable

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
