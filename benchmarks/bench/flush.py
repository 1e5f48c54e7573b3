"""What it costs to have a commit on disk before acting on it. The disk is the one that holds the current folder."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles

from band_opencode.core.effects import Post
from band_opencode.core.output.posts import Say
from band_opencode.core.state import RoomState
from band_opencode.store.journal import Journal

POSTS = 2_000  # enough for SQLite to checkpoint its log several times


async def on_disk(_given):
    commits, flushes = [], []
    # The temporary folder may be in memory, where a flush is free.
    with tempfile.TemporaryDirectory(dir=".") as folder, closing(Journal(Path(folder, "agent.sqlite3"))) as journal:
        for number in range(POSTS):
            state, post = RoomState(turns_started=number), Post("room", Say("A reply. " * 50, ("someone",)))
            started_at = time.perf_counter()
            journal.commit("room", state, [], [post], time.time())
            committed_at = time.perf_counter()
            await journal.sync()
            commits.append(committed_at - started_at)
            flushes.append(time.perf_counter() - committed_at)
    yield "A commit, on the event loop (the slowest include a checkpoint)", *_spread(commits)
    yield "A flush before a prompt or a post, off the event loop", *_spread(flushes)


def _spread(seconds):
    figures = (median(seconds), quantiles(seconds, n=100)[98], max(seconds))
    return [f"{figure * 1000:.2f} ms" for figure in figures]
