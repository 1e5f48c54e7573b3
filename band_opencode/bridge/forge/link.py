"""What posting and polling share: the rooms that have work on the forge, and what is wrong with it."""

from collections.abc import Mapping
from typing import Literal, get_args

import structlog

from band_opencode.bridge.driver import RoomDriver
from band_opencode.bridge.rooms import Rooms
from band_opencode.bridge.services import Services
from band_opencode.core.events import ForgeTrouble
from band_opencode.core.forge.receipts import TROUBLE
from band_opencode.forges.repositories import Forge

log = structlog.get_logger()

Source = Literal["polling", "posting"]
NO_ROOM = ""  # in place of a room's id, for trouble that only the operator can be told


class Link:
    def __init__(self, forge: Forge, rooms: Rooms, services: Services) -> None:
        self.forge = forge
        self.rooms = rooms
        self.services = services
        self._troubles: dict[str, Mapping[str, str]] = {}  # by what has met them, and by room
        for room_id in services.journal.rooms_with_branches():
            rooms.driver(room_id)  # which loads it, so that it is among `drivers`

    @property
    def drivers(self) -> list[RoomDriver]:
        return [driver for driver in self.rooms.drivers.values() if not driver.room.state.is_removed]

    @property
    def problem(self) -> str | None:
        texts = (text for troubles in self._troubles.values() for text in troubles.values())
        return self.services.agent.secrets.mask(next(texts, "")) or None

    def _is_well(self, room_id: str) -> bool:
        have_all_reported = len(self._troubles) == len(get_args(Source))
        return have_all_reported and not any(room_id in troubles for troubles in self._troubles.values())

    def report(self, source: Source, troubles: Mapping[str, str]) -> None:
        """All that this source has met, by room. The room decides whether it is news."""
        was_well = self.problem is None
        self._troubles[source] = troubles
        if was_well and self.problem:
            log.warning("trouble with the forge", cause=self.problem)
        for driver in self.drivers:
            if text := troubles.get(driver.room.id):
                driver.tell(ForgeTrouble(text))
            elif TROUBLE in driver.room.state.told and self._is_well(driver.room.id):
                driver.tell(ForgeTrouble(None))
