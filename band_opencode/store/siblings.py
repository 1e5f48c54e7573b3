"""Reads another agent's state file in the same folder. That agent may run in this process, another, or not at all."""

import sqlite3
from contextlib import closing
from pathlib import Path

from pydantic import TypeAdapter

from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.worktrees import Worktree

LOCK_WAIT_S = 0.1  # on the event loop

_WORKTREE = TypeAdapter(Worktree)
_LAST_WORKTREE = "SELECT json_extract(state, '$.tasks[0].worktree') FROM rooms WHERE id = ?"
_BORROWED_FOLDER = "SELECT json_extract(state, '$.tasks[0].borrowed_folder') FROM rooms WHERE id = ? AND has_work"


def worktree_of(state_dir: Path, agent: str, room_id: str) -> Worktree | None:
    """Of the task that it last worked in or opened. Raises `Unreachable` while its file is locked, or `Problem`."""
    try:
        found = _read(state_dir / f"{agent}.sqlite3", _LAST_WORKTREE, room_id)
        return _WORKTREE.validate_json(found) if found else None
    except (sqlite3.Error, ValueError) as error:
        if _is_locked(error):
            raise Unreachable(f"I work in {agent}'s worktree, and its state file is locked.") from error
        raise Problem(f"I work in {agent}'s worktree, and cannot read its state file: {error}.") from error


def who_works_in(state_dir: Path, folder: str, room_id: str) -> str | None:
    """The agent with `worktree_of` that has work in hand there. Raises `Unreachable` while a file is locked."""
    for path in state_dir.glob("*.sqlite3"):
        try:
            if _read(path, _BORROWED_FOLDER, room_id) == folder:
                return path.stem
        except sqlite3.Error as error:  # no agent runs on a file that cannot be read
            if _is_locked(error):
                raise Unreachable(f"{path.stem} may be working there, and its state file is locked.") from error
    return None


def _read(path: Path, query: str, room_id: str) -> str | None:
    if not path.exists():
        return None
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=LOCK_WAIT_S)) as db:
        return next((value for (value,) in db.execute(query, (room_id,))), None)


def _is_locked(error: Exception) -> bool:
    name: str = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
