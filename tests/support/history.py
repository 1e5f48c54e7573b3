"""State files with a history in them."""

import time
from contextlib import closing
from dataclasses import replace

from band_opencode.core.effects import Finished
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.usage import Usage
from band_opencode.core.state import RoomState
from band_opencode.store.journal import Journal

ROOM_ID = "0b5e7a52-6f0c-4d0e-9d57-1c2f3a4b5c6d"


def entry(age_s=60, **changes):
    usual = HistoryEntry(
        id="7c9e6679-7425-40de-944b-e07fc1f90ae7",
        ended_at=time.time() - age_s,
        room_id=ROOM_ID,
        room_title="Nightly",
        origin="schedule deps",
        who="olive",
        request="Update the dependencies.",
        outcome="replied",
        reason=None,
        duration_s=61,
        usage=Usage(1000, 200, 300, 0, 0.25),
        commands=(),
        files=(),
        asks=(),
        is_incomplete=False,
        reply="",
    )
    return replace(usual, **changes)


def record(journal, entries):
    journal.commit(ROOM_ID, RoomState(), [], [Finished(entry) for entry in entries], now=0)


def write_history(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Journal(path)) as journal:
        record(journal, entries)
