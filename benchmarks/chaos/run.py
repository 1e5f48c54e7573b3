"""One run. The seed fixes the faults, their order and the rooms that get messages; the machine decides the timing."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from random import Random

from benchmarks.chaos.faults import DECKS, Fault
from benchmarks.chaos.origins import ORIGINS, Origin, mention
from benchmarks.chaos.runtimes import STAGES
from benchmarks.chaos.stage import Stage
from benchmarks.chaos.verdict import Lane, Verdict, judge

OVERLAP = 0.35  # the share of faults that the next one does not wait for
BACKLOG_WAIT_S = 10
DRAIN_TIMEOUT_S = 120
QUIET_S = 1  # for a second copy to show itself


@dataclass(frozen=True)
class Plan:
    runtime: str
    rooms: int
    messages: int
    faults: int
    crowds: int = 1  # among the faults, and as many again after them
    seed: int = 1
    agents: int = 3
    time_limit_s: int = 1200
    only: tuple[str, ...] = ()  # names of faults

    @property
    def quick_turns(self) -> int:
        return 2 * self.crowds * self.rooms

    @property
    def deck(self) -> list[Fault]:
        return [fault for fault in DECKS[self.runtime] if not self.only or fault.__name__ in self.only]


PLANS = {
    "full": {
        "serve": Plan("serve", rooms=12, messages=300, faults=3 * len(DECKS["serve"]), crowds=5),
        # One room more than there are processes, each of which takes seconds to start.
        "acp": Plan("acp", rooms=4, messages=120, faults=2 * len(DECKS["acp"]), crowds=2),
    },
    "short": {
        "serve": Plan("serve", rooms=3, messages=20, faults=8, time_limit_s=240),
        "acp": Plan("acp", rooms=3, messages=12, faults=4, time_limit_s=240),
    },
}


async def run(plan: Plan, folder: Path, report: Callable[[str], object]) -> Verdict:
    random = Random(plan.seed)
    origins = cycle(random.sample(ORIGINS, len(ORIGINS)))  # so that a short run has them all
    async with STAGES[plan.runtime](folder, plan.agents, plan.rooms) as stage:
        try:
            async with asyncio.timeout(plan.time_limit_s):
                await _storm(stage, plan, random, origins, report)
                for lane in stage.lanes:  # every room must still work afterwards
                    await _send(stage, lane, next(origins))
                await _drain(stage)
                for _ in range(plan.crowds):
                    await _send_crowd(stage)
                    await _drain(stage)
                for repeat in stage.repeats:
                    await repeat()
                for lane in stage.lanes:  # a repeat that was queued would run before this
                    await _send(stage, lane, mention)
                await _drain(stage)
        except TimeoutError:
            stage.mishaps.append("the run was out of time")
        await asyncio.sleep(QUIET_S)
        stage.check_bridge()
        await stage.daemon.stop()  # which flushes its outbox
        verdict = judge(stage.lanes, stage.cuts)
        verdict.stuck += stage.mishaps
        return verdict


async def _drain(stage: Stage) -> None:
    await stage.band.until(lambda: all(lane.is_idle for lane in stage.lanes), DRAIN_TIMEOUT_S)


async def _send(stage: Stage, lane: Lane, origin: Origin) -> None:
    await stage.band.until(lambda: not lane.awaits_a_schedule, DRAIN_TIMEOUT_S)
    async with stage.sending:
        await origin(stage, lane, stage.new_job(lane))


async def _send_crowd(stage: Stage) -> None:
    """Every room at once gets a turn of many steps with no pauses, so OpenCode's events come as fast as they can."""
    await stage.band.until(lambda: not any(lane.awaits_a_schedule for lane in stage.lanes), DRAIN_TIMEOUT_S)
    async with stage.sending:
        for lane in stage.lanes:
            await mention(stage, lane, stage.new_job(lane, is_quick=True))


async def _storm(
    stage: Stage, plan: Plan, random: Random, origins: Iterator[Origin], report: Callable[[str], object]
) -> None:
    messages, sent = plan.messages - 2 * plan.rooms, 0
    crowds_sent = 0
    faults = list(islice(cycle(plan.deck), plan.faults))
    random.shuffle(faults)

    def backlog() -> int:
        return sum(len(lane.unanswered()) for lane in stage.lanes)

    async with asyncio.TaskGroup() as group:
        for number, fault in enumerate(faults, 1):
            with suppress(TimeoutError):  # or most messages would sit out the faults in a queue
                await stage.band.until(lambda: backlog() <= plan.rooms // 2, BACKLOG_WAIT_S)
            while sent < messages * number // len(faults):
                await _send(stage, random.choice(stage.lanes), next(origins))
                sent += 1
            await asyncio.sleep(random.uniform(0, 1))
            while crowds_sent < plan.crowds * number // len(faults):
                await _send_crowd(stage)
                crowds_sent += 1
            report(f"{number:3}/{len(faults)} {fault.__name__.replace('_', ' ')}, with {backlog()} messages open")
            injection = group.create_task(fault(stage, Random(random.random())))
            if random.random() > OVERLAP:
                await injection
