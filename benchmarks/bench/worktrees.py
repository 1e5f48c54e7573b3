"""What a new worktree of a large repository adds to a room's first reply, with the real OpenCode."""

import tempfile
import time
from pathlib import Path
from statistics import median

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from benchmarks.bench.bridges import daemon_for
from benchmarks.bench.tasks import make_project
from benchmarks.bench.turns import ask

FILES, PAIRS = 5_000, 3
TARGET_S = 3


async def new_worktree(_given):
    for runtime in ("serve", "acp"):
        shared_s, worktree_s = await _first_replies(runtime)
        added_s = worktree_s - shared_s
        figure = f"adds {added_s:.1f} s to the first reply: {worktree_s:.1f} s against {shared_s:.1f} s"
        yield (
            f"A new worktree of {FILES:,} files on `{runtime}`",
            figure,
            f"adds {TARGET_S} s at most",
            added_s <= TARGET_S,
        )


async def _first_replies(runtime):
    """The medians for new rooms in the shared directory and in worktrees, which take turns."""
    with tempfile.TemporaryDirectory() as scratch:
        async with ScriptedModel() as model, BandStandIn() as band:
            folder, owner = Path(scratch).resolve(), band.add_user("Owner", "owner")
            agents = [band.add_agent(name, owner) for name in ("Shared", "Isolated")]
            keys = {"runtime": runtime, "directory": make_project(folder / "project", FILES)}
            daemon = daemon_for(folder, band, agents, "http://127.0.0.1:1", **keys)  # that URL goes unused
            daemon.config["agents"]["agent1"] |= {"isolation": "worktree", "worktree_base": "origin/main"}
            daemon.config["acp"] = {"max_processes": 2}
            daemon.environment = opencode_environment(folder / "home", model.base_url)

            async def reply_s(agent):
                room = band.add_room(owner, agent)
                await band.until(lambda: band.listening(agent, room), timeout=120)
                row, _ = await ask(band, room, owner, agent, "hello", model.fallback.text)
                return time.monotonic() - row.at

            await daemon.start(*(["--serve"] if runtime == "serve" else []))
            try:
                await reply_s(agents[0])  # OpenCode's own start is no part of it
                pairs = [[await reply_s(agent) for agent in agents] for _ in range(PAIRS)]
                return [median(seconds) for seconds in zip(*pairs, strict=True)]
            finally:
                await daemon.stop()
