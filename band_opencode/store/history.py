"""One row for each finished request, kept for a set time, and the ids of the requests that were submitted."""

import sqlite3
from dataclasses import asdict, astuple

from band_opencode.core.effects import PullRequestChanged
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.usage import DAY_S
from band_opencode.store.database import Database
from band_opencode.store.records import HISTORY_ENTRY

DEFAULT_DAYS_KEPT = 90
MAX_ENTRIES = 200_000
MAX_SUBMISSION_IDS = 100_000
MAX_ENTRIES_UPDATED = 5_000  # a room's newest, when a pull request changes
PRUNED_AT_ONCE = 20  # so that a clock that is wrong for a while does not wipe the history


class HistoryTable:
    def __init__(self, db: Database) -> None:
        self.days_kept: float = DEFAULT_DAYS_KEPT
        self._db = db

    def add(self, db: sqlite3.Connection, entry: HistoryEntry) -> None:
        """What a report adds up also has columns, so that it need not parse every entry."""
        for_totals = (entry.room_title, entry.outcome, entry.duration_s, *astuple(entry.usage))
        row = (entry.id, entry.room_id, entry.ended_at, *for_totals, HISTORY_ENTRY.dump_json(entry).decode())
        position = db.execute("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
        db.execute("DELETE FROM history WHERE position <= ? - ?", (position, MAX_ENTRIES))
        db.execute(
            "DELETE FROM history WHERE position IN (SELECT position FROM history WHERE ended_at < ? LIMIT ?)",
            (entry.ended_at - self.days_kept * DAY_S, PRUNED_AT_ONCE),
        )

    def note_pull_request(self, db: sqlite3.Connection, room_id: str, change: PullRequestChanged) -> None:
        db.execute(
            "UPDATE history SET entry = json_set(entry, '$.shipped.link', :url, '$.shipped.pull_request', :state) "
            "WHERE position IN (SELECT position FROM history WHERE room_id = :room ORDER BY position DESC LIMIT :most) "
            "AND json_extract(entry, '$.shipped.branch') = :branch AND (json_extract(entry, '$.shipped.link') = :url "
            "OR json_extract(entry, '$.shipped.pull_request') IN ('waiting', 'not opened'))",
            {**asdict(change), "room": room_id, "most": MAX_ENTRIES_UPDATED},
        )

    def find(self, request_id: str) -> HistoryEntry | None:
        rows = self._db.rows("SELECT entry FROM history WHERE id = ? ORDER BY position DESC LIMIT 1", request_id)
        return self._db.parse(HISTORY_ENTRY, rows[0][0]) if rows else None

    def recent(self, room_id: str, count: int) -> list[HistoryEntry]:
        rows = self._db.rows(
            "SELECT entry FROM history WHERE room_id = ? ORDER BY position DESC LIMIT ?", room_id, count
        )
        return [self._db.parse(HISTORY_ENTRY, entry) for (entry,) in rows]

    def remember_submission(self, db: sqlite3.Connection, request_id: str) -> None:
        position = db.execute("INSERT INTO submissions (id) VALUES (?)", (request_id,)).lastrowid
        db.execute("DELETE FROM submissions WHERE position <= ? - ?", (position, MAX_SUBMISSION_IDS))

    def was_submitted(self, request_id: str) -> bool:
        return bool(self._db.rows("SELECT 1 FROM submissions WHERE id = ?", request_id))
