import sqlite3
from contextlib import closing

import pytest

from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.state import RoomState, Task
from band_opencode.store.journal import Journal
from band_opencode.store.siblings import worktree_of

WORKTREE = Worktree("/trees/a", "band/a", "/trees/a")


def test_only_a_file_that_says_so_means_no_worktree(tmp_path):
    path = tmp_path / "coder.sqlite3"
    assert worktree_of(tmp_path, "coder", "room") is None
    with closing(Journal(path)) as journal:
        journal.commit("room", RoomState(tasks=[Task(1, worktree=WORKTREE)]), [], [], 0)
    assert [worktree_of(tmp_path, "coder", room) for room in ("room", "another")] == [WORKTREE, None]

    with closing(sqlite3.connect(path)) as holder:
        holder.execute("PRAGMA locking_mode = EXCLUSIVE")
        holder.execute("BEGIN EXCLUSIVE")
        with pytest.raises(Unreachable, match="locked"):
            worktree_of(tmp_path, "coder", "room")

    path.write_bytes(b"not a database" * 100)
    with pytest.raises(Problem, match="cannot read its state file") as failure:
        worktree_of(tmp_path, "coder", "room")
    assert not isinstance(failure.value, Unreachable)
