"""The parts of the benchmark, and the table that each one's rows go into."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import bridges, compare, confinement, flush, prefix, report, runtimes, scale, tasks, worktrees
from tests.support.opencode_2 import path_with_opencode_2

VERDICTS = {True: "met", False: "**missed**", None: ""}
HEADINGS = {
    "compare": ("Figure", "band-opencode", "band-sdk", "Ratio", "Ceiling", "Result"),
    "prefix": ("Figure", "band-opencode", "band-sdk", "Result"),
    "work": ("Work", "Figure", "Target", "Result"),
    "scale": ("Load", "Figure", "Target", "Result"),
    "runtimes": ("", "`run --serve`", "`acp`", "`run --serve` on OpenCode 2"),
    "flush": ("", "Median", "99th percentile", "Slowest"),
}


class Given(NamedTuple):
    sdk_python: Path
    recording: object  # for the stand-in that replays OpenCode


class Part(NamedTuple):
    table: str
    rows: Callable  # takes `Given`, and yields cells; under "Result" goes whether the target is met, or None
    is_timed: bool = True  # then it needs the machine to itself


def _beside_the_sdk(measure):
    return lambda given: measure(bridges.ours, partial(bridges.theirs, given.sdk_python))


def _replayed(measure):
    return lambda given: measure(given.recording)


async def _by_runtime(_given):
    serve, acp = await runtimes.measure("serve"), await runtimes.measure("acp")
    serve_2 = await runtimes.measure("serve", path_with_opencode_2())
    for what in serve:
        yield what, serve[what], acp[what], serve_2[what]


PARTS = {
    "compare": Part("compare", _beside_the_sdk(compare.side_by_side)),
    "prefix": Part("prefix", _beside_the_sdk(prefix.beside_the_sdk), is_timed=False),
    "worktree": Part("work", worktrees.new_worktree),
    "large_repository": Part("work", tasks.large_repository),
    "many_tasks": Part("work", tasks.many_tasks, is_timed=False),
    "confinement": Part("work", confinement.confined_room),
    "report": Part("work", report.long_report),
    "many_rooms": Part("scale", _replayed(scale.many_rooms)),
    "growth": Part("scale", _replayed(scale.growth)),
    "long_history": Part("scale", _replayed(scale.long_history), is_timed=False),
    "soak": Part("scale", _replayed(scale.soak), is_timed=False),
    "oversized": Part("scale", _replayed(scale.oversized)),
    "webhook_flood": Part("scale", _replayed(scale.webhook_flood)),
    "runtimes": Part("runtimes", _by_runtime),
    "flush": Part("flush", flush.on_disk),
}


def measure(name, given):
    """A part's rows in Markdown, and how many of them miss their target."""

    async def collect():
        return [row async for row in PARTS[name].rows(given)]

    if not (rows := asyncio.run(collect())):
        raise RuntimeError("It measured nothing.")
    if any(len(row) != len(HEADINGS[PARTS[name].table]) for row in rows):
        raise RuntimeError("Its rows do not fit its table.")
    lines = [line(cell if isinstance(cell, str) else VERDICTS[cell] for cell in row) for row in rows]
    return lines, sum(row[-1] is False for row in rows)


def line(cells):
    return f"| {' | '.join(cells)} |"
