"""Takes requests from outside Band into an agent's rooms, and finds out how they ended."""

import asyncio
from contextlib import suppress

from band_opencode.band.errors import BandError
from band_opencode.bridge.rooms import Rooms
from band_opencode.bridge.services import Services
from band_opencode.core.events import Submitted, TurnedAway
from band_opencode.core.forge import fixes
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.requests import FromSend, FromWebhook
from band_opencode.core.room import Room
from band_opencode.core.turn import queue, worktrees

LISTING_WAIT_S = 5
MAX_WAITING_PER_WEBHOOK = 20  # people's messages queue behind them


class NotNow(Exception):
    """Nothing was stored, and the same request may be taken later."""


class QueueFull(NotNow):
    pass


class Submissions:
    def __init__(self, rooms: Rooms, services: Services) -> None:
        self._rooms = rooms
        self._services = services

    async def find_room(self, name: str) -> str:
        """Raises `UnknownRoom` or `NotNow`."""
        rooms = self._rooms
        if not rooms.listed.is_set() or not rooms.titles.knows(name):  # Band does not announce a renaming
            with suppress(BandError, TimeoutError):
                await asyncio.wait_for(rooms.read_titles(), LISTING_WAIT_S)
        if not rooms.listed.is_set():
            raise NotNow(f"Agent {self._services.name} has not been able to list its rooms on Band yet.")
        return rooms.titles.find(name)

    async def submit(self, room_id: str, submitted: Submitted) -> bool:
        """Returns once it is on disk. False if its id was known, so that nothing more will run."""
        journal, driver = self._services.journal, self._rooms.driver(room_id)
        is_new = not journal.history.was_submitted(submitted.id)
        if is_new:
            _check_that_it_can_be_taken(driver.room, submitted)
            driver.tell(submitted)
            if not journal.history.was_submitted(submitted.id):
                raise NotNow("The bridge could not store it. Its log has the cause.")
        await journal.sync()
        return is_new

    def room_with_branch(self, branch: str) -> str | None:
        room_ids = self._services.journal.rooms_with_branches()
        return next((each for each in room_ids if fixes.task_with_branch(self._rooms.driver(each).room, branch)), None)

    def turn_away(self, room_id: str, event: TurnedAway) -> None:
        self._rooms.driver(room_id).tell(event)

    async def outcome(self, request_id: str) -> HistoryEntry | None:
        """Waits for it. None if it finished so long ago that the history no longer has it."""
        journal = self._services.journal
        while (entry := journal.history.find(request_id)) is None and self._is_open(request_id):
            await self._services.request_finished.wait()
        await journal.sync()
        return entry

    def _is_open(self, request_id: str) -> bool:
        rooms = (driver.room for driver in self._rooms.drivers.values())
        return any(request.id == request_id for room in rooms for request in room.state.open_requests)


def _check_that_it_can_be_taken(room: Room, submitted: Submitted) -> None:
    if room.agent.is_being_removed:
        raise NotNow(f"Agent {room.agent.name} is no longer in the config, and is only finishing its turns.")
    if isinstance(submitted.origin, FromSend) and submitted.ship and not room.policy.has_own_branches:
        raise NotNow(worktrees.why_there_is_none(room))
    if not queue.has_room_for(room, submitted):
        raise QueueFull(f"The room's queue is full, with {len(room.state.queue)} requests.")
    waiting = sum(request.origin.label == submitted.origin.label for request in room.state.queue)
    if isinstance(submitted.origin, FromWebhook) and waiting >= MAX_WAITING_PER_WEBHOOK:
        raise QueueFull(f"The limit of {waiting} waiting deliveries of this webhook is reached.")
