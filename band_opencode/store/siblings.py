"""Reads another agent's state file in the same folder. That agent may run in this process, another, or not at all."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from pydantic import TypeAdapter

from band_opencode.core.model.worktrees import Worktree

_WORKTREE = TypeAdapter(Worktree)


def worktree_of(state_dir: Path, agent: str, room_id: str) -> Worktree | None:
    address = (state_dir / f"{agent}.sqlite3").absolute().as_uri() + "?mode=ro"
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(address, uri=True, timeout=0.1)) as db:
        for (stored,) in db.execute("SELECT json_extract(state, '$.worktree') FROM rooms WHERE id = ?", (room_id,)):
            return _WORKTREE.validate_json(stored) if stored else None
    return None
