"""What `confine = true` adds to a command, and the memory that each such room takes, with the real OpenCode."""

import json
import tempfile
from pathlib import Path
from statistics import median

import psutil

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import Say, ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from benchmarks.bench.bridges import daemon_for, megabytes, megabytes_of_children
from benchmarks.bench.turns import ask
from tests.support.remote import commit
from tests.support.world import bash, git

COMMANDS, ROUNDS = 8, 9  # a new OpenCode is slow in its first rounds
TARGET_MS, TARGET_WITH_SNAPSHOTS_MS = 50, 150


async def confined_room(_given):
    plain_ms, confined_ms, _ = await _measure(has_snapshots=False)
    yield "A command in a confined room", *_judged(plain_ms, confined_ms, TARGET_MS)
    # Around each step OpenCode runs git about 18 times, and most of those get a sandbox too.
    plain_ms, confined_ms, room_mb = await _measure(has_snapshots=True)
    yield "The same, with OpenCode's snapshots around it", *_judged(plain_ms, confined_ms, TARGET_WITH_SNAPSHOTS_MS)
    yield "Memory for each confined room", f"{room_mb:.0f} MB", "none", None


def _judged(plain_ms, confined_ms, target_ms):
    added_ms = confined_ms - plain_ms
    figure = f"adds {added_ms:.0f} ms: {confined_ms:.0f} ms against {plain_ms:.0f} ms"
    return figure, f"adds under {target_ms} ms", added_ms < target_ms


async def _measure(has_snapshots):
    """The median time from one command to the next in a plain and a confined room, and the latter's memory."""
    with tempfile.TemporaryDirectory() as scratch:
        async with ScriptedModel() as model, BandStandIn() as band:
            folder, owner = Path(scratch).resolve(), band.add_user("Owner", "owner")
            agents = [band.add_agent(name, owner) for name in ("Plain", "Confined")]
            rooms = [band.add_room(owner, agent) for agent in agents]
            keys = {"narration": "quiet", "isolation": "worktree"}  # a worktree has the most mounts
            daemon = daemon_for(folder, band, agents, "http://127.0.0.1:1", **keys)  # that URL goes unused
            for name, is_confined in (("agent0", False), ("agent1", True)):
                git(folder, "init", "-q", name)
                commit(folder / name, {"opencode.json": json.dumps({"snapshot": has_snapshots})})
                daemon.config["agents"][name] |= {"directory": folder / name, "confine": is_confined}
            daemon.environment = opencode_environment(folder / "home", model.base_url)
            del daemon.environment["OPENCODE_MODELS_PATH"]

            async def command_ms(agent, room):
                script = model.script(*(bash(f"date +%s%N; : {number}") for number in range(COMMANDS)), Say("Done."))
                await ask(band, room, owner, agent, f"go {script}", "Done.")
                started_ns = [int(result) for result in model.requests[-1].tool_results[-COMMANDS:]]
                return (started_ns[-1] - started_ns[0]) / (COMMANDS - 1) / 1e6

            await daemon.start("--serve")
            try:
                rounds = [[await command_ms(*pair) for pair in zip(agents, rooms, strict=True)] for _ in range(ROUNDS)]
                newest = max(psutil.Process(daemon.pid).children(), key=psutil.Process.create_time)
                room_mb = megabytes(newest) + sum(megabytes_of_children(newest))
            finally:
                await daemon.stop()
    return *(median(times) for times in zip(*rounds, strict=True)), room_mb
