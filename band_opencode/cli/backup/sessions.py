"""Copies a room's sessions out of OpenCode's database, of either version, and into another."""

import re
import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

from band_opencode.cli.backup.databases import copy_rows, copy_schema, delete_rows, reading, tables_of, values_of
from band_opencode.cli.user import User
from band_opencode.core.errors import FatalError
from band_opencode.core.secrets import Secrets

_SESSIONS = ("session", "session_v2")  # OpenCode 1's table, and 2's
_OF_VERSION_1 = ("session", "message", "part", "todo")  # OpenCode 2 leaves a session there when it carries it over
_MIGRATIONS = ("migration", "data_migration")
_BY_HASH = ("blob", "instruction_blob")
# The first has a secret. The others are work that OpenCode would start by itself.
_LEFT_OUT = ("session_share", "session_input", "session_inbox", "schedule", "job")


def save(source: sqlite3.Connection, path: Path, wanted: Collection[str], secrets: Secrets) -> set[str]:
    """With their subagents' sessions. Returns those that it found."""
    found = values_of(source, _SESSIONS, "id", ("id", wanted))
    if not found:
        return found
    while children := values_of(source, _SESSIONS, "id", ("parent_id", found)) - found:
        found |= children
    hashes, not_carried_over = set[str](), found - values_of(source, ["session_v2"], "id")

    def masked(text: str) -> str:
        hashes.update(re.findall(r"\b[0-9a-f]{64}\b", text))
        return secrets.mask(text)

    with closing(sqlite3.connect(path)) as copy, copy:
        copy_schema(source, copy)
        for table, column in _of_sessions(source).items():
            if table not in _LEFT_OUT:
                copy_rows(source, copy, table, (column, not_carried_over if table in _OF_VERSION_1 else found), masked)
        projects = values_of(source, _SESSIONS, "project_id", ("id", found))
        copy_rows(source, copy, "project", ("id", projects), secrets.mask)
        for table in tables_of(source):
            if table in (*_BY_HASH, *_MIGRATIONS):
                copy_rows(source, copy, table, ("hash", hashes) if table in _BY_HASH else None, secrets.mask)
        # The logins that this step took in are left behind, so OpenCode 2 should look for the new host's.
        copy.execute("DELETE FROM migration WHERE id LIKE '%import_legacy_credentials'")
        if "session_v2" in tables_of(copy):  # or OpenCode 2 would carry on with a turn that was running
            copy.execute("UPDATE session_v2 SET time_suspended = NULL, time_busy = NULL")
    return found


def move(path: Path, moved: Callable[[str], str]) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.create_function("moved", 1, moved)
        db.execute("UPDATE project SET worktree = moved(worktree)")
        for table in tables_of(db).keys() & _SESSIONS:
            db.execute(f"UPDATE {table} SET directory = moved(directory)")


def count_existing(saved: Path, path: Path, user: User) -> int:
    """Of the saved sessions, those that OpenCode has. Raises `FatalError` if it could not take them."""
    with user.acting():
        if not path.exists():
            return 0
    with closing(sqlite3.connect(saved)) as source, reading(path, user) as db:
        formats = {max(values_of(each, ["migration"], "id"), default="") for each in (source, db)}
        if tables_of(db) and len(formats) > 1:
            version = max(values_of(source, _SESSIONS, "version"))
            raise FatalError(
                f"{path} is in another format than the sessions from OpenCode {version}. "
                "Move it away, restore, and log OpenCode in again; or back up and restore with the same OpenCode"
            )
        saved_ids = values_of(source, _SESSIONS, "id")
        return len(values_of(db, _SESSIONS, "id", ("id", saved_ids)))


def restore(saved: Path, path: Path, user: User) -> None:
    """In one transaction, beside whatever else OpenCode has."""
    with closing(sqlite3.connect(f"{saved.as_uri()}?immutable=1", uri=True)) as source, user.acting():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=30)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if not tables_of(db):
                copy_schema(source, db)
            ids = values_of(source, _SESSIONS, "id")
            for table, column in _of_sessions(db).items():
                delete_rows(db, table, (column, ids))
            for table in tables_of(source):
                if source.execute(f'SELECT 1 FROM "{table}"').fetchone():  # an upgrade leaves tables that others lack
                    copy_rows(source, db, table)


def _of_sessions(db: sqlite3.Connection) -> dict[str, str]:
    """The tables whose rows belong to a session, each with the column that says which."""
    found = {}
    for table, columns in tables_of(db).items():
        for column in ("id",) if table in _SESSIONS else ("session_id", "aggregate_id"):
            if column in columns:
                found[table] = column
    return found
