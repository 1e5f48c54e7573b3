"""Each bridge's figures against the stand-ins and the real OpenCode."""

import asyncio
import re
import tempfile
import time
from collections import ChainMap
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import Call, Say, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer
from benchmarks.bench.bridges import cpu_s, megabytes
from benchmarks.bench.tap import Tap
from benchmarks.bench.turns import ask

ROUND_TRIP_S = 0.060
STARTS = 11  # one start can take a third longer than the next
WARM_UP_TURNS = 3
TURNS = 60
REPLY = "The reply: " + " ".join(f"word{number}" for number in range(198))

# Name, unit, and the target as ours divided by theirs.
FIGURES = {
    "prompt": ("Message pushed to prompt received, warm room", "ms", 0.55),
    "reply": ("Session idle to reply stored", "ms", 1.3),
    "crowd": ("The same, 20 rooms making 5 tool calls each, Band 250 ms away", "s", 0.02),
    "crowd_slowest": ("The slowest of those 20", "s", None),
    "cpu": ("Bridge CPU for a 200-word turn", "ms", 0.8),
    "start": ("Start to listening in 20 rooms", "s", 0.9),
    "first_reply": ("Start to first reply", "s", None),
    "memory_1": ("Memory with 1 agent", "MB", 1.45),
    "memory_10": ("Memory with 10 agents", "MB", 1.2),
}


class Stage:
    def __init__(self, band, model, tap, agents, rooms_each):
        self.band, self.model, self.tap = band, model, tap
        self.owner = band.add_user("Owner", "owner")
        self.agents = [band.add_agent(f"Agent {number}", self.owner) for number in range(agents)]
        self.seats = [(agent, band.add_room(self.owner, agent)) for agent in self.agents for _ in range(rooms_each)]

    async def turn(self, agent, room, *steps):
        """Seconds from the push reaching the bridge to the prompt, and from idle to the stored reply."""
        row, reply = await ask(self.band, room, self.owner, agent, self.model.script(*steps, Say(REPLY)), REPLY)
        session_id = next(id for posted in room.rows if (id := posted.metadata.get("opencode_session_id")))
        pushed_at = row.at + self.band.faults.latency_s / 2 + self.band.sockets.overshoot_s(agent)
        return self.tap.prompts[session_id][-1] - pushed_at, reply.at - self.tap.idle_after_last_prompt(session_id)


@asynccontextmanager
async def _running(bridge, model, opencode, agents, rooms_each):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        band = await stack.enter_async_context(BandStandIn())
        band.faults.latency_s = ROUND_TRIP_S
        stage = Stage(band, model, await stack.enter_async_context(Tap(opencode.port)), agents, rooms_each)
        stage.started_at = time.monotonic()
        stage.process = await stack.enter_async_context(bridge(folder, band, stage.agents, stage.tap.url))
        await band.until(lambda: all(band.listening(agent, room) for agent, room in stage.seats), timeout=60)
        yield stage


async def side_by_side(*bridges):
    ours, theirs = await _measure(bridges)
    for key, (name, unit, ceiling) in FIGURES.items():
        ratio, figures = ours[key] / theirs[key], (f"{each[key]:.3g} {unit}" for each in (ours, theirs))
        yield name, *figures, f"{ratio:.3f}", str(ceiling or "none"), ratio <= ceiling if ceiling else None


async def _measure(bridges):
    """Each bridge's figures. Each has an OpenCode of its own."""
    async with AsyncExitStack() as stack:
        runners = []
        for bridge in bridges:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            model = await stack.enter_async_context(ScriptedModel())
            # Band's adapter cannot send a password.
            opencode = await stack.enter_async_context(OpenCodeServer(home, model.base_url, password=""))
            runners.append(partial(_running, bridge, model, opencode))
        starts = await _taking_turns(_start, runners, STARTS)
        memory = [await _memory(running) for running in runners]
        stages = [await stack.enter_async_context(running(agents=1, rooms_each=20)) for running in runners]
        await _taking_turns(_warm_turn, stages, WARM_UP_TURNS)
        turns = await _taking_turns(_warm_turn, stages, TURNS)
        crowds = [await _crowd(stage) for stage in stages]
    return [ChainMap(*parts) for parts in zip(starts, memory, turns, crowds, strict=True)]


async def _taking_turns(measure, sides, rounds):
    """The sides alternate, because a shared machine's speed drifts from one minute to the next."""
    results = [[await measure(side) for side in sides] for _ in range(rounds)]
    return [_typical(of_one_side) for of_one_side in zip(*results, strict=True)]


def _typical(samples):
    """CPU is counted in ticks of 10 ms, so only its mean says anything."""
    return {key: (mean if key == "cpu" else median)(sample[key] for sample in samples) for key in samples[0]}


async def _start(running):
    async with running(agents=1, rooms_each=20) as stage:
        start = time.monotonic() - stage.started_at
        await stage.turn(*stage.seats[0])
        return {"start": start, "first_reply": time.monotonic() - stage.started_at}


async def _memory(running):
    figures = {}
    for agents in (1, 10):
        async with running(agents=agents, rooms_each=1) as stage:
            for seat in stage.seats:
                await stage.turn(*seat)
            figures[f"memory_{agents}"] = megabytes(stage.process)
    return figures


async def _warm_turn(stage):
    cpu_before = cpu_s(stage.process)
    prompt, reply = await stage.turn(*stage.seats[0])
    await asyncio.sleep(0.3)  # each turn starts from rest
    return {"prompt": prompt * 1000, "reply": reply * 1000, "cpu": (cpu_s(stage.process) - cpu_before) * 1000}


async def _crowd(stage):
    await asyncio.gather(*(stage.turn(*seat) for seat in stage.seats))
    stage.band.faults.latency_s = 0.250
    calls = [Call("bash", {"command": f"echo {number}", "description": "a command"}) for number in range(5)]
    timings = await asyncio.gather(*(stage.turn(*seat, *calls) for seat in stage.seats))
    await stage.band.until(lambda: all(_calls_told(room) == len(calls) for _, room in stage.seats))
    replies = [reply for _, reply in timings]
    return {"crowd": median(replies), "crowd_slowest": max(replies)}


def _calls_told(room):
    """Each with its result, or counted in a summary."""
    summaries = (re.search(r"(\d+) tool call", row.text) for row in room.rows if row.type == "thought")
    return sum(row.type == "tool_result" for row in room.rows) + sum(int(found[1]) for found in summaries if found)
