"""Band has no list of a room's files, so they are collected from its history, which is read only once."""

import asyncio
import functools
from dataclasses import dataclass, field

from band_opencode.band.errors import Refused
from band_opencode.band.rest import BandRest
from band_opencode.core.model.chat import Attachment

MAX_ROOMS = 64
MAX_FILES_PER_ROOM = 1000


@dataclass(slots=True)
class _Room:
    files: dict[str, Attachment] = field(default_factory=dict)
    cursor: str | None = None
    """Leads to the last page that was read, where new rows will appear."""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class FileIndex:
    """Holds the newest files of the rooms that were asked about last."""

    def __init__(self, rest: BandRest) -> None:
        self._rest = rest
        self._room = functools.lru_cache(MAX_ROOMS)(lambda _room_id: _Room())

    async def newest_first(self, room_id: str) -> list[Attachment]:
        return list(reversed((await self._caught_up(room_id)).files.values()))

    async def find(self, room_id: str, file_id: str) -> Attachment | None:
        return self._room(room_id).files.get(file_id) or (await self._caught_up(room_id)).files.get(file_id)

    async def _caught_up(self, room_id: str) -> _Room:
        """A call that is cancelled keeps its progress for the next one."""
        room = self._room(room_id)
        async with room.reading:
            while True:
                try:
                    page = await self._rest.context_page(room_id, room.cursor)
                except Refused:
                    room.cursor = None  # It may have expired.
                    raise
                room.files.update((file.id, file) for row in page.rows for file in row.attachments)
                for oldest in list(room.files)[:-MAX_FILES_PER_ROOM]:
                    del room.files[oldest]
                if not page.next_cursor:
                    return room
                room.cursor = page.next_cursor
