"""How long `report` takes on a long history, from the start of its process to the end."""

import asyncio
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from uuid import uuid4

from band_opencode.core.model.history import DecidedAsk
from tests.support.history import entry, write_history

TURNS, ROOMS, RUNS = 50_000, 200, 5
TARGET_S = 1


def _turn(number):
    return entry(
        age_s=TURNS - number,
        id=str(uuid4()),
        room_id=f"{number % ROOMS:036}",
        room_title=f"Room {number % ROOMS}",
        request="Update the dependencies, run the tests, and say what broke. " * 3,
        outcome={0: "failed", 1: "skipped"}.get(number % 21, "replied"),
        commands=("git status --short", "uv lock --upgrade", "uv run pytest -q tests", "git push origin HEAD"),
        files=("uv.lock", "pyproject.toml"),
        asks=(DecidedAsk("bash: git push origin HEAD", "once", "@olive"),),
    )


async def long_report(_given):
    with tempfile.TemporaryDirectory() as folder:
        write_history(Path(folder, "coder.sqlite3"), map(_turn, range(TURNS)))
        (config := Path(folder, "config.toml")).write_text(f'state_dir = "{folder}"\n')
        for flags in ([], ["--json"], ["--room", "room 7"]):
            runs = [await _time(Path(folder, "out"), "--config", config, *flags) for _ in range(RUNS)]
            seconds, cpu_s = map(median, zip(*runs, strict=True))
            figure = f"{seconds:.2f} s, with {cpu_s:.2f} s of CPU"
            yield (
                f"`{' '.join(['report', *flags])}` on {TURNS:,} turns",
                figure,
                f"under {TARGET_S} s",
                seconds < TARGET_S,
            )


def _children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


async def _time(output, *flags):
    # An installed package has its bytecode. Here the first run writes it, and the median leaves that run out.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(output.parent / "bytecode")}
    with output.open("wb") as file:
        started_at, cpu_s = time.perf_counter(), _children_cpu_s()
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "band_opencode", "report", *flags, stdout=file, env=environment
        )
        if await process.wait():
            raise RuntimeError("The report failed.")
        return time.perf_counter() - started_at, _children_cpu_s() - cpu_s
