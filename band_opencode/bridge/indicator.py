"""Band's working indicator for one room, renewed for as long as there is work to show."""

import asyncio
from functools import partial

from band_opencode.bridge.services import Services
from band_opencode.core.output import narration
from band_opencode.core.room import Room
from band_opencode.tasks import run_to_end

RENEW_EVERY_S = 3  # it lapses after about 10 s
THROTTLED_RENEW_EVERY_S = 8


class Indicator:
    def __init__(self, room: Room, services: Services) -> None:
        self._room = room
        self._services = services
        self._showing: asyncio.Task[None] | None = None
        self._work_ends: asyncio.Future[None] | None = None

    def update(self) -> None:
        """Start or stop, to match the room as it is now."""
        if narration.indicator(self._room):
            self._showing = self._showing or self._services.tasks.spawn(self._show(), room=self._room.id)
        elif self._work_ends and not self._work_ends.done():
            self._work_ends.set_result(None)

    async def _show(self) -> None:
        try:
            await run_to_end("working indicator", self._renew)
        finally:
            self._showing = self._work_ends = None

    async def _renew(self) -> None:
        report, loop = partial(self._services.rest.report_activity, self._room.id), asyncio.get_running_loop()
        while narration.indicator(self._room):
            while shown := narration.indicator(self._room):
                self._work_ends = loop.create_future()
                was_stopped = self._room.state.is_stopped  # then a play may overtake the answer
                if not await report(True, *shown) and not was_stopped:
                    self._services.on_found(self._room.id, "stop")
                pause_s = THROTTLED_RENEW_EVERY_S if self._services.rest.is_throttled() else RENEW_EVERY_S
                await asyncio.wait([self._work_ends], timeout=pause_s)
            await report(False)
