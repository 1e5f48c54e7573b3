"""Reads an agent's history beside a running daemon or without one. It never changes the state file."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from band_opencode.core.errors import FatalError
from band_opencode.core.model.usage import Usage
from band_opencode.store.migrations import MIGRATIONS

if TYPE_CHECKING:
    from band_opencode.core.state import RoomState

HAS_WORKTREES = (
    "EXISTS (SELECT 1 FROM json_each(state, '$.tasks') "
    "WHERE json_extract(value, '$.worktree.folder') NOT IN ('removed', 'merged', 'deleted'))"
)


class Unreadable(FatalError):
    pass


@dataclass(frozen=True, slots=True)
class Selection:
    since: float
    room_ids: Collection[str] | None = None  # None is all of them


class Sum(NamedTuple):
    """The requests of one room that had one outcome."""

    agent: str
    room_id: str
    room_title: str
    newest_at: float
    outcome: str
    requests: int
    duration_s: float
    usage: Usage


class Row(NamedTuple):
    """Rows sort by their place in a report, last first."""

    is_failure: bool
    ended_at: float
    agent: str
    document: bytes  # a `HistoryEntry` as JSON; parsing them all would take most of a report's time
    occurrences: int


class HistoryReader:
    def __init__(self, agent: str, db: sqlite3.Connection) -> None:
        self._agent, self._db = agent, db

    def rooms(self) -> list[tuple[str, str]]:
        """Each room's id, with every title that it is known to have had."""
        query = "SELECT room_id, room_title FROM history UNION SELECT id, json_extract(state, '$.title') FROM rooms"
        return [(room_id, title or "") for room_id, title in self._db.execute(query)]

    def rooms_with_worktrees(self) -> list[tuple[str, "RoomState"]]:
        from band_opencode.store.records import STATE  # it loads pydantic, which `report` starts faster without

        rows = self._db.execute(f"SELECT id, state FROM rooms WHERE {HAS_WORKTREES} ORDER BY id")
        return [(room_id, STATE.validate_json(state)) for room_id, state in rows]

    def fact(self, key: str) -> str | None:
        return next((value for (value,) in self._db.execute("SELECT value FROM facts WHERE key = ?", (key,))), None)

    def sums(self, selection: Selection) -> list[Sum]:
        columns = (
            "room_id, room_title, max(ended_at), outcome, count(*), sum(duration_s), sum(input_tokens), "
            "sum(output_tokens), sum(cache_read_tokens), sum(cache_write_tokens), sum(cost_usd)"
        )
        rows = self._select(columns, selection, "GROUP BY room_id, outcome")
        return [Sum._make((self._agent, *row[:6], Usage(*row[6:]))) for row in rows]

    def all_rows(self, selection: Selection) -> list[Row]:
        return self._rows(selection, "")

    def first_rows(self, selection: Selection, limit: int) -> list[Row]:
        """So many failures, and so many of the rest. A schedule's skipped runs are one row, that of the newest."""
        newest = f"ORDER BY ended_at DESC LIMIT {limit:d}"
        failures = self._rows(selection, f"AND outcome = 'failed' {newest}")
        others = self._rows(selection, f"AND outcome NOT IN ('failed', 'skipped') {newest}")
        # With max(), SQLite takes the other columns from the row that has the maximum.
        skipped = self._select(
            "max(position), ended_at, CAST(entry AS BLOB), count(*)",
            selection,
            "AND outcome = 'skipped' GROUP BY room_id, json_extract(entry, '$.origin')",
        )
        return [*failures, *others, *(Row(False, at, self._agent, entry, count) for _, at, entry, count in skipped)]

    def _rows(self, selection: Selection, clauses: str) -> list[Row]:
        rows = self._select("outcome = 'failed', ended_at, :agent, CAST(entry AS BLOB), 1", selection, clauses)
        return list(map(Row._make, rows))

    def _select(self, columns: str, selection: Selection, clauses: str) -> Iterator[Any]:
        in_rooms = "" if selection.room_ids is None else "AND room_id IN (SELECT value FROM json_each(:rooms))"
        values = {"agent": self._agent, "since": selection.since, "rooms": json.dumps(list(selection.room_ids or ()))}
        # Left alone, SQLite would group by way of the index of rooms, and so read the whole table for any period.
        table = "history INDEXED BY history_by_time"
        return self._db.execute(f"SELECT {columns} FROM {table} WHERE ended_at >= :since {in_rooms} {clauses}", values)


@contextmanager
def _upgraded(db: sqlite3.Connection, version: int) -> Iterator[sqlite3.Connection]:
    """A file that no daemon of this release has opened yet is upgraded in memory."""
    if version == len(MIGRATIONS):
        yield db
        return
    with closing(sqlite3.connect(":memory:")) as copy:
        db.backup(copy)
        try:
            for migrate in MIGRATIONS[version:]:
                migrate(copy)
        except (ValueError, LookupError, TypeError) as error:
            raise sqlite3.DatabaseError("a record in it cannot be read") from error
        yield copy


@contextmanager
def read_history(path: Path) -> Iterator[HistoryReader]:
    """Everything is read as it stood at one moment."""
    # Without a log, no daemon has the file open. Even a read-only connection would create one, and leave it there.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as db:
            db.execute("PRAGMA mmap_size = 1073741824")  # a report goes through the table several times
            db.execute("BEGIN")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise Unreadable(
                    f"The state file {path} is from a newer band-opencode (format {version}; this release reads up "
                    f"to {len(MIGRATIONS)}). Upgrade band-opencode."
                )
            with _upgraded(db, version) as current:
                yield HistoryReader(path.stem, current)
    except sqlite3.DatabaseError as error:
        raise Unreadable(f"Cannot read the state file {path} ({error}).") from error
