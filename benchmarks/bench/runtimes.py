"""Memory and start-up of each runtime, with the real OpenCode and its built-in model catalog."""

import tempfile
import time
from pathlib import Path

import psutil

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from benchmarks.bench.bridges import daemon_for, megabytes, megabytes_of_children
from benchmarks.bench.turns import ask

ROOMS = 3


async def measure(runtime, path=None):
    """`path` is a PATH with another OpenCode than ours."""
    with tempfile.TemporaryDirectory() as scratch:
        async with ScriptedModel() as model, BandStandIn() as band:
            folder, owner = Path(scratch).resolve(), band.add_user("Owner", "owner")
            agent = band.add_agent("Agent", owner)
            rooms = [band.add_room(owner, agent) for _ in range(ROOMS)]
            daemon = daemon_for(folder, band, [agent], "http://127.0.0.1:1", runtime=runtime)  # that URL goes unused
            daemon.environment = opencode_environment(folder / "home", model.base_url, path=path)
            del daemon.environment["OPENCODE_MODELS_PATH"]

            async def reply_s(room):
                row, _ = await ask(band, room, owner, agent, "hello", model.fallback.text)
                return time.monotonic() - row.at

            await daemon.start(*(["--serve"] if runtime == "serve" else []))
            try:
                bridge, firsts, memory = psutil.Process(daemon.pid), [], []
                for room in rooms:
                    firsts.append(await reply_s(room))
                    later = await reply_s(room)
                    memory.append(sum(megabytes_of_children(bridge)))
                return {
                    "OpenCode's memory with its reaper, one room": f"{memory[0]:.0f} MB",
                    "The same, three rooms": f"{memory[-1]:,.0f} MB",
                    "The bridge's memory": f"{megabytes(bridge):.0f} MB",
                    "From the daemon's start to the first reply": f"{firsts[0]:.1f} s",
                    "First reply in a further room": f"{firsts[-1]:.1f} s",
                    "A later reply": f"{later:.1f} s",
                }
            finally:
                await daemon.stop()
