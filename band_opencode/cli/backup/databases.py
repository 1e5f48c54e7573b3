"""Copies SQLite files row by row, so that a copy has no freed page, and no row that was not asked for."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from band_opencode.cli.user import User
from band_opencode.core.secrets import Secrets

Only = tuple[str, Collection[str]]  # the rows that have one of these values in this column


@contextmanager
def reading(path: Path, user: User) -> Iterator[sqlite3.Connection]:
    """As it stands at one moment, whoever writes to it."""
    with user.acting():
        db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    with closing(db):
        with user.acting():
            db.execute("BEGIN")
            db.execute("SELECT 1 FROM sqlite_master").fetchall()  # this opens the log
        db.text_factory = lambda text: text.decode(errors="replace")
        yield db


def names_in_state(source: sqlite3.Connection) -> str:
    """Its paths, branches and ids, which must stay whole whatever is masked."""
    query = "SELECT atom FROM rooms, json_tree(state) WHERE key IN ('path', 'directory', 'branch', 'base', 'id')"
    return "\n".join(str(name) for (name,) in source.execute(query))


def save_state(source: sqlite3.Connection, path: Path, secrets: Secrets) -> None:
    with closing(sqlite3.connect(path)) as copy, copy:
        for pragma in ("application_id", "user_version"):
            copy.execute(f"PRAGMA {pragma} = {source.execute(f'PRAGMA {pragma}').fetchone()[0]:d}")
        copy_schema(source, copy)
        for table in tables_of(source):
            copy_rows(source, copy, table, change=secrets.mask)


def tables_of(db: sqlite3.Connection) -> dict[str, list[str]]:
    """With their columns."""
    names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'").fetchall()
    query = "SELECT name FROM pragma_table_info(?)"
    return {name: [column for (column,) in db.execute(query, (name,))] for (name,) in names}


def values_of(db: sqlite3.Connection, tables: Iterable[str], column: str, only: Only | None = None) -> set[str]:
    clause, values = _where(only)
    queries = [f"SELECT {column} FROM {table} {clause}" for table in tables_of(db).keys() & tables]
    return {value for query in queries for (value,) in db.execute(query, values)}


def copy_schema(source: sqlite3.Connection, copy: sqlite3.Connection) -> None:
    query = "SELECT sql FROM sqlite_master WHERE sql LIKE 'CREATE %' AND name NOT LIKE 'sqlite_%' ORDER BY rowid"
    copy.execute("SAVEPOINT schema")  # or each statement would wait for the disk
    for (statement,) in source.execute(query).fetchall():
        copy.execute(statement)


def copy_rows(
    source: sqlite3.Connection,
    copy: sqlite3.Connection,
    table: str,
    only: Only | None = None,
    change: Callable[[str], str] = str,
) -> None:
    def changed(value: object) -> object:
        if isinstance(value, bytes):
            return change(value.decode("latin-1")).encode("latin-1")
        return change(value) if isinstance(value, str) else value

    clause, values = _where(only)
    rows = source.execute(f'SELECT * FROM "{table}" {clause}', values)
    columns = [f'"{column}"' for column, *_ in rows.description]
    insert = f'INSERT OR IGNORE INTO "{table}" ({", ".join(columns)}) VALUES ({", ".join("?" * len(columns))})'
    copy.executemany(insert, ([changed(value) for value in row] for row in rows))


def delete_rows(db: sqlite3.Connection, table: str, only: Only) -> None:
    clause, values = _where(only)
    db.execute(f'DELETE FROM "{table}" {clause}', values)


def _where(only: Only | None) -> tuple[str, list[str]]:
    if only is None:
        return "", []
    column, values = only
    return f"WHERE {column} IN (SELECT value FROM json_each(?))", [json.dumps(list(values))]
