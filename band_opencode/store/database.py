"""Opening a state file safely, and bringing it up to the current format."""

import asyncio
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from band_opencode.core.errors import SetupError, StorageError
from band_opencode.store import records
from band_opencode.store.migrations import MIGRATIONS, Migration

T = TypeVar("T")

APPLICATION_ID = 0x42414E44  # "BAND"

_sync_data = getattr(os, "fdatasync", os.fsync)  # as SQLite does, since the file's times do not matter


class Database:
    """A commit takes microseconds, so it runs on the event loop. It survives a power cut once `sync` has returned."""

    def __init__(self, path: Path, migrations: Sequence[Migration] = MIGRATIONS) -> None:
        self.path = path
        self._log_path = f"{path}-wal"
        self._changes_on_disk = -1  # not even the last run's are known to be
        self._changes_to_keep = 0
        self._syncing = asyncio.Lock()
        with self.guard():
            path.touch(mode=0o600)
            path.chmod(0o600)  # first, because SQLite gives its -wal and -shm files the same mode
            self._connection = sqlite3.connect(path)
        try:
            with self.guard():
                self._open(migrations)
        except BaseException:
            self._connection.close()
            raise

    def _open(self, migrations: Sequence[Migration]) -> None:
        run = self._connection.execute
        (version,) = run("PRAGMA user_version").fetchone()
        is_empty = run("SELECT 1 FROM sqlite_master").fetchone() is None
        if not is_empty and run("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise self.damaged("it belongs to another program")
        if version > len(migrations):
            raise SetupError(
                f"The state file {self.path} is from a newer band-opencode (format {version}; this release reads up "
                f"to {len(migrations)}). Upgrade band-opencode. The file was left as it is."
            )
        if run("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise self.damaged("it fails SQLite's integrity check")
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")
        run("PRAGMA cache_size = -256")  # KiB, for each of what may be a hundred agents
        run("PRAGMA journal_size_limit = 4194304")
        if version < len(migrations):
            self._migrate(version, migrations)

    def _migrate(self, version: int, migrations: Sequence[Migration]) -> None:
        """One transaction, which is kept only if every record can be read afterwards."""
        try:
            with self.transaction() as db:
                db.execute("BEGIN")
                for migrate in migrations[version:]:
                    migrate(db)
                records.check_all(db)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {len(migrations)}")
        except (ValueError, LookupError, TypeError) as error:
            raise SetupError(
                f"The state file {self.path} could not be upgraded from format {version}, because a record in it "
                "cannot be read. It was left as it is, so the release that wrote it can still open it."
            ) from error

    def damaged(self, why: str) -> SetupError:
        return SetupError(
            f"The state file {self.path} is damaged ({why}) and was left as it is. Restore it from a backup, or move "
            "it away to start again from Band's record of each room."
        )

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(
                f"Cannot write the state file {self.path} ({error}). Check the disk's free space and the folder's "
                "permissions. Nothing was acknowledged that is not stored."
            ) from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise  # its subclasses are our own mistakes, such as a broken constraint
            raise self.damaged(str(error)) from error

    @contextmanager
    def transaction(self, *, may_be_lost: bool = False) -> Iterator[sqlite3.Connection]:
        """`may_be_lost` is for what a restart can find out again. `sync` does not flush for that alone."""
        with self.guard(), self._connection:
            yield self._connection
        if not may_be_lost:
            self._changes_to_keep = self._connection.total_changes

    async def sync(self) -> None:
        """Wait until every commit so far is on disk. Callers that wait together share one flush."""
        wanted = self._changes_to_keep
        async with self._syncing:
            if self._changes_on_disk < wanted:
                changes = self._connection.total_changes
                with self.guard():
                    await asyncio.to_thread(_flush, self._log_path)
                self._changes_on_disk = changes

    def rows(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        with self.guard():
            return self._connection.execute(query, parameters).fetchall()

    def parse(self, adapter: TypeAdapter[T], document: str) -> T:
        try:
            return records.parse(adapter, document)
        except ValidationError as error:
            raise self.damaged("a record in it cannot be read") from error

    def close(self) -> None:
        self._connection.close()


def _flush(log: str) -> None:
    """Commits are in the write-ahead log, so flushing that is enough.

    SQLite itself flushes the folder of a new file or log, the main file before it reuses the log, and the reused
    log's header. The last two happen inside a commit, once in 4 MB. They stay on the event loop, because no commit
    may overlap them, so the loop would wait for a thread just the same.
    """
    descriptor = os.open(log, os.O_RDONLY)
    try:
        _sync_data(descriptor)
    finally:
        os.close(descriptor)
