"""The sessions that wait for a person. One reading of a directory shows whose asks have changed without an event."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.server import Server
from band_opencode.opencode.v1.api import Instance

CHECK_EVERY_S = 10


class _Waiter(NamedTuple):
    ask_ids: set[str]
    on_change: Callable[[], object]


class WaitingSessions:
    def __init__(self, server: Server, instance: Instance) -> None:
        self._server = server
        self._instance = instance
        self._waiters: dict[str, _Waiter] = {}
        self._checking: asyncio.Task[None] | None = None

    def add(self, session_id: str, ask_ids: set[str], on_change: Callable[[], object]) -> None:
        """`on_change` is called once: when the session has other asks, is not busy, or cannot be read."""
        self._waiters[session_id] = _Waiter(ask_ids, on_change)
        if self._checking is None or self._checking.done():
            self._checking = self._server.tasks.run_to_end("checking open asks", self._keep_checking)

    def discard(self, session_id: str) -> None:
        self._waiters.pop(session_id, None)

    async def _keep_checking(self) -> None:
        while waiters := self._waiters:
            await asyncio.sleep(CHECK_EVERY_S)
            before = dict(waiters)  # the reading may be too old for those that come during it
            ask_ids = await self._asks_of_busy_sessions() if before else {}
            for session_id, waiter in before.items():
                if waiters.get(session_id) is waiter and ask_ids.get(session_id) != waiter.ask_ids:
                    del waiters[session_id]
                    waiter.on_change()

    async def _asks_of_busy_sessions(self) -> dict[str, set[str]]:
        get = self._instance.get
        try:
            busy, *listed = await asyncio.gather(*map(get, ("/session/status", "/permission", "/question")))
            by_root: dict[str, set[str]] = {session_id: set() for session_id in busy}
            for ask in chain(*listed):
                by_root.get(await self._server.root_of(ask["sessionID"], get), set()).add(ask["id"])
        except Problem:
            return {}
        return by_root
