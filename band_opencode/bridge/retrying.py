"""Calls Band again while it is unavailable."""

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
