"""The sessions that wait for a person. One reading of a directory shows whose asks have changed without an event."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import chain
from typing import NamedTuple

from band_opencode.background.tasks import Tasks
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.api1.api import Instance

CHECK_EVERY_S = 10


class _Waiter(NamedTuple):
    ask_ids: set[str]
    on_change: Callable[[], object]


class WaitingSessions:
    def __init__(self, root_of: Callable[[Instance, str], Awaitable[str]]) -> None:
        self._root_of = root_of
        self._waiters: dict[Instance, dict[str, _Waiter]] = {}  # a directory is here for as long as it is checked

    def add(
        self, instance: Instance, session_id: str, ask_ids: set[str], on_change: Callable[[], object], tasks: Tasks
    ) -> None:
        """`on_change` is called once: when the session has other asks, is not busy, or cannot be read."""
        if instance not in self._waiters:
            self._waiters[instance] = {}
            tasks.run_to_end("checking open asks", lambda: self._keep_checking(instance))
        self._waiters[instance][session_id] = _Waiter(ask_ids, on_change)

    def discard(self, instance: Instance, session_id: str) -> None:
        self._waiters.get(instance, {}).pop(session_id, None)

    async def _keep_checking(self, instance: Instance) -> None:
        waiters = self._waiters[instance]
        while waiters:
            await asyncio.sleep(CHECK_EVERY_S)
            before = dict(waiters)  # the reading may be too old for those that come during it
            ask_ids = await self._asks_of_busy_sessions(instance) if before else {}
            for session_id, waiter in before.items():
                if waiters.get(session_id) is waiter and ask_ids.get(session_id) != waiter.ask_ids:
                    del waiters[session_id]
                    waiter.on_change()
        del self._waiters[instance]

    async def _asks_of_busy_sessions(self, instance: Instance) -> dict[str, set[str]]:
        try:
            busy, *listed = await asyncio.gather(*map(instance.get, ("/session/status", "/permission", "/question")))
            by_root: dict[str, set[str]] = {session_id: set() for session_id in busy}
            for ask in chain(*listed):
                by_root.get(await self._root_of(instance, ask["sessionID"]), set()).add(ask["id"])
        except Problem:
            return {}
        return by_root
