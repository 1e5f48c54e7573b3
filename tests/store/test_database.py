import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from band_opencode.core.errors import SetupError, StorageError
from band_opencode.store.database import MIGRATIONS, Database


def migration(*statements):
    return lambda database: [database.execute(statement) for statement in statements]


ADD_COLUMN = migration("ALTER TABLE facts ADD COLUMN note TEXT", "UPDATE facts SET note = upper(value)")


@pytest.fixture
def path(tmp_path):
    with closing(Database(tmp_path / "coder.sqlite3")) as database, database.transaction() as connection:
        connection.execute("INSERT INTO facts VALUES ('colour', 'red')")
    return database.path


def version_and_facts(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0], database.execute("SELECT * FROM facts").fetchall()


def test_a_migration_is_applied_once_and_the_older_release_then_refuses_the_file(path):
    for _ in range(2):
        Database(path, [*MIGRATIONS, ADD_COLUMN]).close()
    assert version_and_facts(path) == (len(MIGRATIONS) + 1, [("colour", "red", "RED")])

    content = path.read_bytes()
    with pytest.raises(SetupError, match=rf"from a newer band-opencode \(format {len(MIGRATIONS) + 1};"):
        Database(path)
    assert path.read_bytes() == content


def test_a_migration_that_fails_takes_those_before_it_back_too(path):
    with pytest.raises(StorageError, match="no such table"):
        Database(path, [*MIGRATIONS, ADD_COLUMN, migration("DELETE FROM facts", "DROP TABLE missing")])
    assert version_and_facts(path) == (len(MIGRATIONS), [("colour", "red")])


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda good: b"name = 'not a database'\n" * 50, id="text"),
        pytest.param(lambda good: good[: len(good) // 2], id="cut short"),
        pytest.param(lambda good: good[:4096] + bytes(4096) + good[8192:], id="a blank page"),
        pytest.param(lambda good: good[:68] + b"ELSE" + good[72:], id="another program's"),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(path, damage):
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(SetupError, match="is damaged") as refusal:
        Database(path)
    assert str(path) in str(refusal.value)
    assert path.read_bytes() == content


def test_only_its_user_can_read_the_file_and_its_log(tmp_path):
    restored = tmp_path / "restored.sqlite3"
    Database(restored).close()
    restored.chmod(0o644)
    umask = os.umask(0)
    try:
        with closing(Database(tmp_path / "new.sqlite3")), closing(Database(restored)):
            modes = [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()]
    finally:
        os.umask(umask)
    assert modes == [0o600] * 6  # each has a -wal and a -shm


def test_a_disk_that_is_full_at_the_start_is_worth_another_try(tmp_path):
    script = (
        "import pathlib, resource, sys; from band_opencode.store.locks import lock_state\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); lock_state(pathlib.Path(sys.argv[1]), 'coder').__enter__()"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=60)
    assert "StorageError: Cannot write in" in result.stderr.splitlines()[-1]
