"""When to believe a refusal that would drop something or stop the agent: only once Band has confirmed it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from band_opencode.background.retry import Backoff
from band_opencode.band.errors import BandError, KeyRefused, Refused
from band_opencode.band.rest import BandRest
from band_opencode.bridge.pacing import retry_band
from band_opencode.core.model.chat import Identity

T = TypeVar("T")

REFUSALS_OF_A_CALL = 2
REFUSALS_OF_A_KEY = 4
KEY_RECHECK_S = 1.0


async def insist(what: str, call: Callable[[], Awaitable[T]], rest: BandRest, room_id: str) -> T:
    """Repeat a call about a room until it works, or is refused again in the same way while `/me` is answered.

    The refusal is `NotInRoom` if that is its cause.
    """
    backoff = Backoff()
    refusals: list[type[Refused]] = []
    while True:
        try:
            return await retry_band(what, partial(_naming_the_cause, call, rest, room_id))
        except Refused as refusal:
            refusals = [*refusals[-REFUSALS_OF_A_CALL:], type(refusal)] if await is_well(rest) else []
            if refusals.count(type(refusal)) >= REFUSALS_OF_A_CALL:
                raise
        await backoff.wait()


async def _naming_the_cause(call: Callable[[], Awaitable[T]], rest: BandRest, room_id: str) -> T:
    try:
        return await call()
    except Refused as refusal:
        if refusal.status in (403, 404):
            await rest.participants(room_id)
        raise


async def is_well(rest: BandRest) -> bool:
    try:
        await rest.me()
    except BandError:
        return False
    return True


async def insist_on_identity(rest: BandRest) -> Identity:
    """Raises `KeyRefused` or `Refused` only after several in a row, and `Unavailable` at once."""
    for _ in range(REFUSALS_OF_A_KEY - 1):
        try:
            return await rest.me()
        except (KeyRefused, Refused):
            await asyncio.sleep(KEY_RECHECK_S)
    return await rest.me()
