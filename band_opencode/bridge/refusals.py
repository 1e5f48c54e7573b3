"""Repeating calls to Band. A refusal that would drop something or stop the agent counts only once it is confirmed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog

from band_opencode.band.errors import BandError, KeyRefused, Refused, RoomFull, RoomStopped, Unavailable
from band_opencode.band.rest import BandRest
from band_opencode.core.model.chat import Identity
from band_opencode.tasks import Backoff

log = structlog.get_logger()
T = TypeVar("T")

REFUSALS_OF_A_CALL = 2
REFUSALS_OF_A_KEY = 4
KEY_RECHECK_S = 1.0
GIVE_UP_AFTER_S = 60.0
GIVE_UP_AFTER_FAILURES = 5


class GivenUp(BandError):
    """Band keeps failing on this call, while it takes posts in the same room."""


class Patience:
    """For one call that a room's other work waits behind. An outage or a pause does not use it up."""

    def __init__(self, what: str, rest: BandRest, room_id: str) -> None:
        self._what = what
        self._rest = rest
        self._room_id = room_id
        self._failures = 0
        self._first_failed_at: float | None = None

    async def attempt(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await call()
        except Unavailable as error:
            if error.status not in (None, 429) and not isinstance(error, KeyRefused):
                await self._note(error)
            raise

    async def _note(self, error: Unavailable) -> None:
        now = time.monotonic()
        self._first_failed_at = self._first_failed_at or now
        self._failures += 1
        if self._failures < GIVE_UP_AFTER_FAILURES or now - self._first_failed_at < GIVE_UP_AFTER_S:
            return
        self._failures = 0  # so that a whole new run of failures comes before the next try
        # Band may be failing on everything, and then the call has to wait. This post is the test.
        with suppress(RoomStopped, RoomFull):
            notice = f"Band keeps failing on {self._what}, so I am moving on."
            await self._rest.post_event(self._room_id, "thought", notice)
            raise GivenUp(str(error))


async def insist_for_a_while(what: str, call: Callable[[], Awaitable[T]], rest: BandRest, room_id: str) -> T:
    """Like `insist`, but it may also end in `GivenUp`. The room is then told of `what`."""
    return await insist(what, partial(Patience(what, rest, room_id).attempt, call), rest, room_id)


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
