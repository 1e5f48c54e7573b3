"""An agent's rooms. A room's new state and the posts that follow from it are one transaction."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from band_opencode.core.effects import Effect, Forget, Post, Remember, Spent
from band_opencode.core.model.chat import Message
from band_opencode.core.model.usage import Ledger
from band_opencode.core.state import RoomState
from band_opencode.store.database import Database
from band_opencode.store.outbox import OutboxTable

_STATE = TypeAdapter(RoomState)
_MESSAGE = TypeAdapter(Message)
_LEDGER = TypeAdapter(Ledger)
_SET_FACT = "INSERT OR REPLACE INTO facts VALUES (?, ?)"


class Journal:
    def __init__(self, path: Path) -> None:
        self._db = Database(path)
        self.outbox = OutboxTable(self._db)
        self.ledger = self._db.parse(_LEDGER, self.fact("ledger") or "{}")

    def close(self) -> None:
        self._db.close()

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

    def load(self, room_id: str) -> RoomState:
        stored = self._db.rows("SELECT state FROM rooms WHERE id = ?", room_id)
        if not stored:
            return RoomState()
        state = self._db.parse(_STATE, stored[0][0])
        waiting = self._db.rows("SELECT message FROM queue WHERE room_id = ? ORDER BY rowid", room_id)
        state.queue = sorted((self._db.parse(_MESSAGE, message) for (message,) in waiting), key=lambda m: m.sent_at)
        return state

    def commit(
        self, room_id: str, state: RoomState, queue_before: Sequence[Message], effects: Sequence[Effect], now: float
    ) -> list[int]:
        """Returns the outbox ids of the posts. The queue has its own rows, so that a long one is not rewritten."""
        post_ids = []
        document = _STATE.dump_json(state, exclude={"queue"}).decode()
        with self._db.transaction() as db:
            db.execute(
                "INSERT INTO rooms VALUES (?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET state = excluded.state, has_work = excluded.has_work",
                (room_id, document, state.has_work),
            )
            before, after = {m.id for m in queue_before}, {m.id for m in state.queue}
            for message_id in before - after:
                db.execute("DELETE FROM queue WHERE room_id = ? AND id = ?", (room_id, message_id))
            for message in (m for m in state.queue if m.id not in before):
                row = (room_id, message.id, _MESSAGE.dump_json(message).decode())
                db.execute("INSERT INTO queue VALUES (?, ?, ?)", row)
            for effect in effects:
                match effect:
                    case Post():
                        post_ids.append(self.outbox.add(db, effect.room_id, effect.item, now))
                    case Remember():
                        db.execute("INSERT INTO unsettled VALUES (?)", (effect.message_id,))
                    case Forget():
                        db.execute("DELETE FROM unsettled WHERE id = ?", (effect.message_id,))
                    case Spent():
                        db.execute(_SET_FACT, ("ledger", _LEDGER.dump_json(self.ledger).decode()))
        return [post_id for post_id in post_ids if post_id is not None]
