"""Waits for an OpenCode that has just been started to answer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from band_opencode.opencode.client import NoAnswer, Refused

START_TIMEOUT_S = 300
SHORTEST_PROBE_S = 0.3  # a request that arrives just as the port opens is never answered
SHORTEST_PAUSE_S = 0.05


async def until_it_answers(probe: Callable[[float], Awaitable[object]], has_exited: Callable[[], bool]) -> bool:
    """False if it exits or takes too long. `probe` is given its timeout.

    The slower the host, the longer each try gets and the rarer they are, since they take the processor from OpenCode.
    """
    started_at = time.monotonic()
    while not has_exited() and (waited_s := time.monotonic() - started_at) < START_TIMEOUT_S:
        with suppress(NoAnswer, Refused):
            await probe(max(SHORTEST_PROBE_S, waited_s / 10))
            return True
        await asyncio.sleep(max(SHORTEST_PAUSE_S, waited_s / 30))
    return False
