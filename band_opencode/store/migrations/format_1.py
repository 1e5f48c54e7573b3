"""Format 1: the first tables."""

import sqlite3

_STATEMENTS = """
    CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE rooms (id TEXT PRIMARY KEY, state TEXT NOT NULL, has_work INTEGER NOT NULL);
    CREATE TABLE queue (room_id TEXT NOT NULL, id TEXT NOT NULL, message TEXT NOT NULL, UNIQUE (room_id, id));
    CREATE TABLE unsettled (id TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE recent (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        room_id TEXT NOT NULL,
        is_narration INTEGER NOT NULL,
        item TEXT NOT NULL,
        queued_at REAL NOT NULL,
        attempted_at REAL,
        attempt_cursor TEXT
    );
    CREATE INDEX outbox_lanes ON outbox (room_id, is_narration, id)
"""


def migrate(db: sqlite3.Connection) -> None:
    for statement in _STATEMENTS.split(";"):  # `executescript` would commit
        db.execute(statement)
