"""What `backup` and `restore` tell the operator: how much there was, and what was missed."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import SubprocessError

from band_opencode.cli.backup.archive import Manifest
from band_opencode.cli.terminal import cell
from band_opencode.core.errors import FatalError
from band_opencode.core.output.text import counted
from band_opencode.core.state import RoomState

INCOMPLETE = 4  # the exit code
FAILURES = (FatalError, OSError, sqlite3.Error, SubprocessError)


def summary(manifest: Manifest, tasks_lost: int = 0) -> str:
    saved = [room for each in manifest.agents.values() for room in each.values()]
    work = counted(sum(len(room.work) for room in saved) - tasks_lost, "task")
    return f"{counted(len(manifest.agents), 'agent')}, {counted(len(saved), 'room')} and the work of {work}"


def report(label: str, missed: list[str]) -> int:
    for line in missed:
        print(f"{label}: {cell(line)}", file=sys.stderr)
    return INCOMPLETE if missed else 0


@contextmanager
def noting(missed: list[str], what: str) -> Iterator[None]:
    """One part's failure does not cost the rest."""
    try:
        yield
    except FAILURES as error:
        missed.append(f"{what}: {error}")


def room_label(agent: str, room_id: str, state: RoomState) -> str:
    return f"{agent} in {state.title or room_id}"
