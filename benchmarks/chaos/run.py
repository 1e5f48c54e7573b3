"""One run. The seed fixes the faults, their order and the rooms that get messages; the machine decides the timing."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from random import Random

from benchmarks.chaos.faults import DECK
from benchmarks.chaos.stage import Stage
from benchmarks.chaos.verdict import Verdict, judge

OVERLAP = 0.35  # the share of faults that the next one does not wait for
BACKLOG_WAIT_S = 10
DRAIN_TIMEOUT_S = 120
QUIET_S = 1  # for a second copy to show itself


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    agents: int = 3
    rooms: int = 12
    messages: int = 300
    faults: int = 3 * len(DECK)
    time_limit_s: int = 1200


async def run(plan: Plan, folder: Path, report: Callable[[str], object]) -> Verdict:
    async with Stage(folder, plan.agents, plan.rooms) as stage:
        try:
            async with asyncio.timeout(plan.time_limit_s):
                await _storm(stage, plan, report)
                for lane in stage.lanes:  # every room must still work afterwards
                    stage.send(lane)
                await stage.band.until(lambda: all(lane.is_idle for lane in stage.lanes), DRAIN_TIMEOUT_S)
        except TimeoutError:
            stage.mishaps.append("the run was out of time")
        await asyncio.sleep(QUIET_S)
        stage.check_bridge()
        await stage.daemon.stop()  # which flushes its outbox
        verdict = judge(stage.lanes, stage.cuts)
        verdict.stuck += stage.mishaps
        return verdict


async def _storm(stage: Stage, plan: Plan, report: Callable[[str], object]) -> None:
    random, messages, sent = Random(plan.seed), plan.messages - plan.rooms, 0
    faults = list(islice(cycle(DECK), plan.faults))
    random.shuffle(faults)

    def backlog() -> int:
        return sum(len(lane.unanswered()) for lane in stage.lanes)

    async with asyncio.TaskGroup() as group:
        for number, fault in enumerate(faults, 1):
            with suppress(TimeoutError):  # or most messages would sit out the faults in a queue
                await stage.band.until(lambda: backlog() <= plan.rooms // 2, BACKLOG_WAIT_S)
            while sent < messages * number // len(faults):
                async with stage.sending:
                    stage.send(random.choice(stage.lanes))
                sent += 1
            await asyncio.sleep(random.uniform(0, 1))
            report(f"{number:3}/{len(faults)} {fault.__name__.replace('_', ' ')}, with {backlog()} messages open")
            injection = group.create_task(fault(stage, Random(random.random())))
            if random.random() > OVERLAP:
                await injection
