"""Makes a saved room fit for its new place, and for a time at which its open work may long have been done."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from band_opencode.core.model.worktrees import Folder
from band_opencode.core.output.text import code, counted
from band_opencode.core.schedules import timing
from band_opencode.core.state import RoomState
from band_opencode.store.journal import Journal

MAY_HAVE_WORK = (Folder.READY, Folder.REMOVED, Folder.RESTORING)


def load(journal: Journal, path: Path) -> dict[str, RoomState]:
    with closing(sqlite3.connect(path)) as db:
        return {room_id: journal.load(room_id) for (room_id,) in db.execute("SELECT id FROM rooms").fetchall()}


def moved(moves: Mapping[str, str], path: str) -> str:
    """The deepest of the moved folders that hold it decides."""
    for old in (Path(path), *Path(path).parents) if path else ():
        if str(old) in moves:
            return str(moves[str(old)] / Path(path).relative_to(old))
    return path


def move(state: RoomState, moves: Mapping[str, str], projects: Mapping[str, str]) -> None:
    """`moves` is for real paths, and `projects` for those in the config. A task's next turn makes its folder again."""
    if policy := state.applied_policy:
        state.applied_policy = replace(policy, directory=projects.get(policy.directory, policy.directory))
    for task in state.tasks:
        task.last_prompt_id, task.is_undone = None, False  # OpenCode's snapshots are not saved
        task.borrowed_folder = moved(moves, task.borrowed_folder)
        task.session = task.session and replace(task.session, directory=moved(moves, task.session.directory))
        task.earlier_sessions = [
            replace(each, directory=moved(moves, each.directory)) for each in task.earlier_sessions
        ]
        if old := task.worktree:
            task.worktree = replace(
                old,
                path=moved(moves, old.path),
                directory=moved(moves, old.directory),
                project=projects.get(old.project, old.project),
                folder=Folder.REMOVED if old.folder in MAY_HAVE_WORK else old.folder,
                has_litter=False,
            )


def drop_open_work(db: sqlite3.Connection, room_id: str, state: RoomState, now: float) -> list[str]:
    """Says what it dropped. Band delivers a waiting message again, unless that has been dealt with since."""
    waiting = [request for request in state.queue if request.origin.is_message and request.account is None]
    requests = [each for each in state.open_requests if each not in waiting]
    requests += [command.request for command in state.pending_commands]
    dropped = [f"{code(request.body or request.origin.label, 80)} from {request.source}" for request in requests]
    query = "SELECT count(*) FROM outbox WHERE room_id = ? AND json_extract(item, '$.kind') = 'say'"
    if posts := db.execute(query, (room_id,)).fetchone()[0] + len(state.forge_outbox):
        dropped.append(counted(posts, "unsent post"))
    db.executemany("DELETE FROM unsettled WHERE id = ?", [(request.id,) for request in waiting])
    state.turn, state.queue, state.pending_commands, state.forge_outbox = None, [], [], []
    for task in state.tasks:
        task.held_request_id = None
    for schedule in state.schedules:
        if schedule.next_at <= now and not schedule.is_paused:
            dropped.append(f"what schedule {schedule.name} had due")
            if cron := schedule.work.cron:
                schedule.next_at = next(timing.occurrences(cron, schedule.timezone, now))
            else:
                schedule.is_paused = True
    return dropped


def forget_open_work(db: sqlite3.Connection) -> None:
    """A message that had been begun counts as settled. If Band still waits for that, the inbox settles it."""
    db.execute("INSERT OR IGNORE INTO recent (id) SELECT id FROM unsettled")
    for table in ("unsettled", "queue", "outbox"):
        db.execute(f"DELETE FROM {table}")
    db.execute("DELETE FROM facts WHERE key IN ('tools_url', 'tools_fingerprint')")
