"""Copies SQLite files row by row, so that a copy has no freed page, and no row that was not asked for."""

import json
import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from band_opencode.cli.backup.accounts import User
from band_opencode.core.errors import FatalError
from band_opencode.core.secrets import Secrets

_SESSIONS = ("session", "session_v2")  # OpenCode 1's table, and 2's
_OF_VERSION_1 = ("session", "message", "part", "todo")  # OpenCode 2 leaves a session there when it carries it over
_VERSION = ("migration", "data_migration")
_BY_HASH = ("blob", "instruction_blob")
# The first has a secret. The others are work that OpenCode would start by itself.
_LEFT_OUT = ("session_share", "session_input", "session_inbox", "schedule", "job")
_IS_LISTED = "IN (SELECT value FROM json_each(?))"


@contextmanager
def reading(path: Path, user: User) -> Iterator[sqlite3.Connection]:
    """As it stands at one moment, whoever writes to it."""
    with user.acting():
        db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
        db.execute("BEGIN")
        db.execute("SELECT 1 FROM sqlite_master").fetchall()  # this opens the log
    db.text_factory = lambda text: text.decode(errors="replace")
    with closing(db):
        yield db


def names_in_state(source: sqlite3.Connection) -> str:
    """Its paths, branches and ids, which must stay whole whatever is masked."""
    query = "SELECT atom FROM rooms, json_tree(state) WHERE key IN ('path', 'directory', 'branch', 'base', 'id')"
    return "\n".join(str(name) for (name,) in source.execute(query))


def save_state(source: sqlite3.Connection, path: Path, secrets: Secrets) -> None:
    with closing(sqlite3.connect(path)) as copy, copy:
        for pragma in ("application_id", "user_version"):
            copy.execute(f"PRAGMA {pragma} = {source.execute(f'PRAGMA {pragma}').fetchone()[0]:d}")
        _copy_schema(source, copy)
        for table in _tables(source):
            _copy_rows(source, copy, table, change=secrets.mask)


def save_sessions(source: sqlite3.Connection, path: Path, wanted: Collection[str], secrets: Secrets) -> set[str]:
    """With their subagents' sessions. Returns those that it found."""
    found = _column(source, _SESSIONS, "id", "id", wanted)
    if not found:
        return found
    while children := _column(source, _SESSIONS, "id", "parent_id", found) - found:
        found |= children
    hashes, not_carried_over = set[str](), found - _column(source, ["session_v2"], "id")

    def masked(text: str) -> str:
        hashes.update(re.findall(r"\b[0-9a-f]{64}\b", text))
        return secrets.mask(text)

    with closing(sqlite3.connect(path)) as copy, copy:
        _copy_schema(source, copy)
        for table, column in _of_sessions(source).items():
            if table not in _LEFT_OUT:
                _copy_rows(source, copy, table, (column, not_carried_over if table in _OF_VERSION_1 else found), masked)
        projects = _column(source, _SESSIONS, "project_id", "id", found)
        _copy_rows(source, copy, "project", ("id", projects), secrets.mask)
        for table in _tables(source):
            if table in (*_BY_HASH, *_VERSION):
                _copy_rows(source, copy, table, ("hash", hashes) if table in _BY_HASH else None, secrets.mask)
        # The logins that this step took in are left behind, so OpenCode 2 should look for the new host's.
        copy.execute("DELETE FROM migration WHERE id LIKE '%import_legacy_credentials'")
        if "session_v2" in _tables(copy):  # or OpenCode 2 would carry on with a turn that was running
            copy.execute("UPDATE session_v2 SET time_suspended = NULL, time_busy = NULL")
    return found


def move_sessions(path: Path, moved: Callable[[str], str]) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.create_function("moved", 1, moved)
        db.execute("UPDATE project SET worktree = moved(worktree)")
        for table in _tables(db).keys() & _SESSIONS:
            db.execute(f"UPDATE {table} SET directory = moved(directory)")


def count_existing(saved: Path, path: Path, user: User) -> int:
    """Of the saved sessions, those that OpenCode has. Raises `FatalError` if it could not take them."""
    with user.acting():
        if not path.exists():
            return 0
    with closing(sqlite3.connect(saved)) as source, reading(path, user) as db:
        formats = {max(_column(each, ["migration"], "id"), default="") for each in (source, db)}
        if _tables(db) and len(formats) > 1:
            version = max(_column(source, _SESSIONS, "version"))
            raise FatalError(
                f"{path} is in another format than the sessions from OpenCode {version}. "
                "Move it away, restore, and log OpenCode in again; or back up and restore with the same OpenCode"
            )
        return len(_column(db, _SESSIONS, "id", "id", _column(source, _SESSIONS, "id")))


def restore_sessions(saved: Path, path: Path, user: User) -> None:
    """In one transaction, beside whatever else OpenCode has."""
    with closing(sqlite3.connect(f"{saved.as_uri()}?immutable=1", uri=True)) as source, user.acting():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=30)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if not _tables(db):
                _copy_schema(source, db)
            ids = json.dumps(list(_column(source, _SESSIONS, "id")))
            for table, column in _of_sessions(db).items():
                db.execute(f'DELETE FROM "{table}" WHERE {column} {_IS_LISTED}', (ids,))
            for table in _tables(source):
                if source.execute(f'SELECT 1 FROM "{table}"').fetchone():  # an upgrade leaves tables that others lack
                    _copy_rows(source, db, table)


def _tables(db: sqlite3.Connection) -> dict[str, list[str]]:
    """With their columns."""
    names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'").fetchall()
    query = "SELECT name FROM pragma_table_info(?)"
    return {name: [column for (column,) in db.execute(query, (name,))] for (name,) in names}


def _of_sessions(db: sqlite3.Connection) -> dict[str, str]:
    """The tables whose rows belong to a session, each with the column that says which."""
    found = {}
    for table, columns in _tables(db).items():
        for column in ("id",) if table in _SESSIONS else ("session_id", "aggregate_id"):
            if column in columns:
                found[table] = column
    return found


def _column(
    db: sqlite3.Connection, tables: Iterable[str], column: str, where: str = "", among: Collection[str] = ()
) -> set[str]:
    clause, values = (f"WHERE {where} {_IS_LISTED}", [json.dumps(list(among))]) if where else ("", [])
    queries = [f"SELECT {column} FROM {table} {clause}" for table in _tables(db).keys() & tables]
    return {value for query in queries for (value,) in db.execute(query, values)}


def _copy_schema(source: sqlite3.Connection, copy: sqlite3.Connection) -> None:
    query = "SELECT sql FROM sqlite_master WHERE sql LIKE 'CREATE %' AND name NOT LIKE 'sqlite_%' ORDER BY rowid"
    copy.execute("SAVEPOINT schema")  # or each statement would wait for the disk
    for (statement,) in source.execute(query).fetchall():
        copy.execute(statement)


def _copy_rows(
    source: sqlite3.Connection,
    copy: sqlite3.Connection,
    table: str,
    only: tuple[str, Collection[str]] | None = None,
    change: Callable[[str], str] = str,
) -> None:
    def changed(value: object) -> object:
        if isinstance(value, bytes):
            return change(value.decode("latin-1")).encode("latin-1")
        return change(value) if isinstance(value, str) else value

    clause, values = (f"WHERE {only[0]} {_IS_LISTED}", [json.dumps(list(only[1]))]) if only else ("", [])
    rows = source.execute(f'SELECT * FROM "{table}" {clause}', values)
    columns = [f'"{column}"' for column, *_ in rows.description]
    insert = f'INSERT OR IGNORE INTO "{table}" ({", ".join(columns)}) VALUES ({", ".join("?" * len(columns))})'
    copy.executemany(insert, ([changed(value) for value in row] for row in rows))
