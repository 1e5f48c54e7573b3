"""An agent's rooms. A room's new state and the posts that follow from it are one transaction."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from band_opencode.core.effects import (
    Effect,
    Finished,
    Forget,
    Post,
    PullRequestChanged,
    Remember,
    RememberSubmission,
    Spent,
)
from band_opencode.core.model.requests import Request
from band_opencode.core.state import RoomState
from band_opencode.store.database import Database
from band_opencode.store.history import HistoryTable
from band_opencode.store.history_reader import HAS_WORKTREES
from band_opencode.store.outbox import OutboxTable
from band_opencode.store.records import LEDGER, REQUEST, STATE

_SET_FACT = "INSERT OR REPLACE INTO facts VALUES (?, ?)"


class Journal:
    def __init__(self, path: Path) -> None:
        self._db = Database(path)
        self.outbox = OutboxTable(self._db)
        self.history = HistoryTable(self._db)
        self.ledger = self._db.parse(LEDGER, self.fact("ledger") or "{}")

    def close(self) -> None:
        self._db.close()

    async def sync(self) -> None:
        await self._db.sync()

    def fact(self, key: str) -> str | None:
        return next((value for (value,) in self._db.rows("SELECT value FROM facts WHERE key = ?", key)), None) or None

    def set_fact(self, key: str, value: str) -> None:
        with self._db.transaction() as db:
            db.execute(_SET_FACT, (key, value))

    def __contains__(self, band_id: object) -> bool:
        """Whether this is a message that was taken in, or one of our recent posts."""
        query = "SELECT 1 FROM unsettled WHERE id = ? UNION ALL SELECT 1 FROM recent WHERE id = ?"
        return bool(self._db.rows(query, band_id, band_id))

    def rooms_with_work(self) -> list[str]:
        return [room_id for (room_id,) in self._db.rows("SELECT id FROM rooms WHERE has_work")]

    def rooms_with_schedules(self) -> list[str]:
        query = "SELECT id FROM rooms WHERE json_array_length(state, '$.schedules') > 0"
        return [room_id for (room_id,) in self._db.rows(query)]

    def rooms_with_worktrees(self) -> list[str]:
        return [room_id for (room_id,) in self._db.rows(f"SELECT id FROM rooms WHERE {HAS_WORKTREES}")]

    def rooms_with_branches(self) -> list[str]:
        """Those that have ever had one."""
        tasks = "SELECT 1 FROM json_each(state, '$.tasks') WHERE json_extract(value, '$.worktree') IS NOT NULL"
        return [room_id for (room_id,) in self._db.rows(f"SELECT id FROM rooms WHERE EXISTS ({tasks})")]

    def load(self, room_id: str) -> RoomState:
        stored = self._db.rows("SELECT state FROM rooms WHERE id = ?", room_id)
        if not stored:
            return RoomState()
        state = self._db.parse(STATE, stored[0][0])
        waiting = self._db.rows("SELECT request FROM queue WHERE room_id = ? ORDER BY rowid", room_id)
        state.queue = sorted((self._db.parse(REQUEST, row) for (row,) in waiting), key=lambda request: request.made_at)
        return state

    def commit(
        self, room_id: str, state: RoomState, queue_before: Sequence[Request], effects: Sequence[Effect], now: float
    ) -> list[int]:
        """Returns the outbox ids of the posts. The queue has its own rows, so that a long one is not rewritten."""
        post_ids = []
        document = STATE.dump_json(state, exclude={"queue"}).decode()
        with self._db.transaction() as db:
            db.execute(
                "INSERT INTO rooms VALUES (?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET state = excluded.state, has_work = excluded.has_work",
                (room_id, document, state.has_work),
            )
            _update_queue(db, room_id, queue_before, state.queue)
            for effect in effects:
                match effect:
                    case Post():
                        post_ids.append(self.outbox.add(db, effect.room_id, effect.item, now))
                    case Remember():
                        db.execute("INSERT INTO unsettled VALUES (?)", (effect.request_id,))
                    case Forget():
                        db.execute("DELETE FROM unsettled WHERE id = ?", (effect.request_id,))
                    case RememberSubmission():
                        self.history.remember_submission(db, effect.request_id)
                    case Finished():
                        self.history.add(db, effect.entry)
                    case PullRequestChanged():
                        self.history.note_pull_request(db, room_id, effect)
                    case Spent():
                        db.execute(_SET_FACT, ("ledger", LEDGER.dump_json(self.ledger).decode()))
        return [post_id for post_id in post_ids if post_id is not None]


def _update_queue(db: sqlite3.Connection, room_id: str, before: Sequence[Request], after: Sequence[Request]) -> None:
    ids_before, ids_after = {request.id for request in before}, {request.id for request in after}
    for request_id in ids_before - ids_after:
        db.execute("DELETE FROM queue WHERE room_id = ? AND id = ?", (room_id, request_id))
    for request in after:
        if request.id not in ids_before:
            db.execute("INSERT INTO queue VALUES (?, ?, ?)", (room_id, request.id, REQUEST.dump_json(request).decode()))
