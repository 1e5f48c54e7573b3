"""`worktrees`: list them from the state files, or have the daemon prune those of rooms that are gone."""

import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from band_opencode.cli.daemons import NotRunning, ask_each
from band_opencode.cli.report.selection import find_state_files
from band_opencode.cli.terminal import cell, duration, table
from band_opencode.ops import control
from band_opencode.store.history_reader import Unreadable, read_history

HEADINGS = ("AGENT", "ROOM", "BRANCH", "STATE", "AGE", "SIZE", "PATH")
SIZE_WAIT_S = 30


def run(args: Namespace) -> int:
    return _prune(args) if args.action == "prune" else _list(args)


def _list(args: Namespace) -> int:
    rows: list[tuple[str, ...]] = []
    exit_code = 0
    for path in find_state_files(args):
        try:
            rows += _rows(path)
        except Unreadable as error:
            print(f"band-opencode: {error}", file=sys.stderr)
            exit_code = 1
    print(table([HEADINGS, *rows]) if rows else "No worktree is on record.")
    return exit_code


def _rows(path: Path) -> Iterator[tuple[str, ...]]:
    with read_history(path) as reader:
        rooms = reader.rooms_with_worktrees()
    for room_id, room in rooms:
        for task in room.tasks:
            if (worktree := task.worktree) and worktree.is_on_disk:
                use = "unfinished" if not worktree.is_ready else "current" if task is room.open_task else "earlier"
                state = "room gone" if room.is_removed else use
                age = duration(time.time() - task.started_at) if task.started_at else "-"
                yield path.stem, room.title or room_id, worktree.branch, state, age, _size(worktree.path), worktree.path


def _size(folder: str) -> str:
    """The folder may be another account's, and closed to this one."""
    with suppress(subprocess.SubprocessError, OSError):
        command = ["du", "-sh", "--", folder]
        return subprocess.run(command, capture_output=True, check=True, timeout=SIZE_WAIT_S).stdout.split()[0].decode()
    return "-"


def _prune(args: Namespace) -> int:
    answers = ask_each(args.config, control.Prune(args.agent), None).values()  # each of its steps has a deadline
    if not answers:
        raise NotRunning
    if not any(answer.agents or answer.error for answer in answers):
        raise NotRunning(f"No daemon is running agent {args.agent}.")
    results = [line for answer in answers for line in answer.text.splitlines()]
    failures = [line for answer in answers for line in (answer.error or "").splitlines()]
    for line in results if results or failures else ["No room that is gone has a worktree."]:
        print(cell(line))
    for line in failures:
        print(f"band-opencode: {cell(line)}", file=sys.stderr)
    return 1 if failures else 0
