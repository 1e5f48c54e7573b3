"""Posts that Band has not confirmed yet. Each room has two lanes: narration, and everything else."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass

from band_opencode.core.output.posts import Item, Note, Settle, is_narration
from band_opencode.store.database import Database
from band_opencode.store.records import ITEM

MAX_WAITING_NARRATION = 2_000  # for each room; later narration is dropped
RECENT_IDS_KEPT = 10_000


@dataclass(frozen=True, slots=True)
class Pending:
    id: int
    room_id: str
    item: Item
    queued_at: float
    attempted_at: float | None  # set while it may or may not be in the room
    attempt_cursor: str | None  # where to start reading the room to find out


class OutboxTable:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, db: sqlite3.Connection, room_id: str, item: Item, now: float) -> int | None:
        if is_narration(item) and self.depth(room_id, narration=True) >= MAX_WAITING_NARRATION:
            return None
        return db.execute(
            "INSERT INTO outbox (room_id, is_narration, item, queued_at) VALUES (?, ?, ?, ?)",
            (room_id, is_narration(item), ITEM.dump_json(item).decode(), now),
        ).lastrowid

    async def sync(self) -> None:
        await self._db.sync()

    def depth(self, room_id: str, narration: bool) -> int:
        query = "SELECT count(*) FROM outbox WHERE room_id = ? AND is_narration = ?"
        return int(self._db.rows(query, room_id, narration)[0][0])

    def total(self) -> int:
        return int(self._db.rows("SELECT count(*) FROM outbox")[0][0])

    def rooms(self) -> list[str]:
        return [room_id for (room_id,) in self._db.rows("SELECT DISTINCT room_id FROM outbox")]

    def first(self, room_id: str, narration: bool, after: int = 0) -> Pending | None:
        for post_id, item, *times in self._db.rows(
            "SELECT id, item, queued_at, attempted_at, attempt_cursor FROM outbox "
            "WHERE room_id = ? AND is_narration = ? AND id > ? ORDER BY id LIMIT 1",
            room_id,
            narration,
            after,
        ):
            return Pending(post_id, room_id, self._db.parse(ITEM, item), *times)
        return None

    def mark_attempt(self, post: Pending, at: float | None, cursor: str | None = None) -> None:
        with self._db.transaction() as db:
            db.execute("UPDATE outbox SET attempted_at = ?, attempt_cursor = ? WHERE id = ?", (at, cursor, post.id))

    def replace(self, post: Pending, item: Item) -> None:
        """Put another item in a post's place in its lane."""
        with self._db.transaction() as db:
            row = (ITEM.dump_json(item).decode(), post.id)
            db.execute("UPDATE outbox SET item = ?, attempted_at = NULL WHERE id = ?", row)

    def position(self) -> int:
        """Grows with everything that is finished."""
        return int(self._db.rows("SELECT coalesce(max(position), 0) FROM recent")[0][0])

    def reopen(self, room_id: str, message_id: str, position: int, now: float) -> bool:
        """Queue another settlement for a message, if its last one was finished by `position`."""
        with self._db.transaction() as db:
            if not db.execute("DELETE FROM recent WHERE id = ? AND position <= ?", (message_id, position)).rowcount:
                return False
            db.execute("INSERT INTO unsettled VALUES (?)", (message_id,))
            self.add(db, room_id, Settle(message_id), now)
        return True

    def discard_room(self, room_id: str) -> None:
        """Drop a room's posts, and keep only a note of which messages they would have settled."""
        rows = self._db.rows("SELECT item FROM outbox WHERE room_id = ?", room_id)
        items = [self._db.parse(ITEM, item) for (item,) in rows]
        message_ids = [item.message_id for item in items if isinstance(item, Settle)]
        document = json.dumps([*(self._discarded(room_id) or ()), *message_ids])
        with self._db.transaction() as db:
            db.execute("DELETE FROM outbox WHERE room_id = ?", (room_id,))
            if not all(map(is_narration, items)):
                db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (f"discarded:{room_id}", document))

    def report_discarded(self, room_id: str, notice: Note, now: float) -> None:
        """If the room's posts were discarded, queue the notice and fail their messages with it."""
        if (message_ids := self._discarded(room_id)) is None:
            return
        with self._db.transaction() as db:
            db.execute("DELETE FROM facts WHERE key = ?", (f"discarded:{room_id}",))
            self.add(db, room_id, notice, now)
            for message_id in message_ids:
                self.add(db, room_id, Settle(message_id, notice.content), now)

    def _discarded(self, room_id: str) -> list[str] | None:
        rows = self._db.rows("SELECT value FROM facts WHERE key = ?", f"discarded:{room_id}")
        return json.loads(rows[0][0]) if rows else None

    def finish(self, post: Pending, receipt: str | None = None, instead: Iterable[Item] = ()) -> None:
        # A post with a receipt was marked as attempted, so a restart would find it in the room.
        with self._db.transaction(may_be_lost=receipt is not None) as db:
            db.execute("DELETE FROM outbox WHERE id = ?", (post.id,))
            for item in instead:
                self.add(db, post.room_id, item, post.queued_at)
            if isinstance(post.item, Settle):
                receipt = post.item.message_id
                db.execute("DELETE FROM unsettled WHERE id = ?", (receipt,))
            if receipt:
                position = db.execute("INSERT OR REPLACE INTO recent (id) VALUES (?)", (receipt,)).lastrowid
                db.execute("DELETE FROM recent WHERE position <= ? - ?", (position, RECENT_IDS_KEPT))
