"""Handles for participants whose roster entry has none, from what Band says elsewhere. Never from a display name."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import structlog

from band_opencode.band.errors import BandError
from band_opencode.band.rest import BandRest
from band_opencode.core.model.chat import Identity, Person

log = structlog.get_logger()

MAX_HANDLES = 10_000
PEERS_KEEP_S = 600
PEERS_WAIT_S = 5


class Handles:
    def __init__(self, rest: BandRest, identity: Identity) -> None:
        self._rest = rest
        self._by_id: dict[str, str] = {}
        self._peers_due_at = 0.0
        self._reading_peers = asyncio.Lock()
        self._owner = {identity.owner_id: identity.owner_handle}

    def learn(self, people: Iterable[Person]) -> None:
        for person in people:
            if person.handle:
                self._by_id.pop(person.id, None)
                self._by_id[person.id] = person.handle
        while len(self._by_id) > MAX_HANDLES:
            del self._by_id[next(iter(self._by_id))]

    def fill(self, people: Sequence[Person], before: Sequence[Person] = ()) -> tuple[Person, ...]:
        """`before` is the room's last roster, so that a restart forgets no handle."""
        earlier = {person.id: person.handle for person in before}
        return tuple(
            replace(p, handle=p.handle or self._owner.get(p.id) or self._by_id.get(p.id) or earlier.get(p.id))
            for p in people
        )

    async def complete(self, people: Sequence[Person], before: Sequence[Person]) -> tuple[Person, ...]:
        """Like `fill`, but asks Band for the agent's peers, contacts among them, if a handle is still missing."""
        self.learn(people)
        if not all(person.handle for person in self.fill(people, before)):
            await self._read_peers()
        return self.fill(people, before)

    async def _read_peers(self) -> None:
        try:
            async with asyncio.timeout(PEERS_WAIT_S), self._reading_peers:
                if time.monotonic() >= self._peers_due_at:
                    self.learn(await self._rest.peers())
                    self._peers_due_at = time.monotonic() + PEERS_KEEP_S
        except (BandError, TimeoutError) as error:
            log.warning("could not look up a missing handle", cause=str(error) or "timeout")
