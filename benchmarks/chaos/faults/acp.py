"""Faults of the `opencode acp` processes that the daemon starts for its rooms."""

import asyncio
import signal
from contextlib import suppress
from random import Random

import psutil

from benchmarks.chaos.runtimes import AcpStage


async def kill_a_rooms_process(stage: AcpStage, random: Random) -> None:
    await _signal_a_working_process(stage, random, signal.SIGKILL)


async def terminate_a_rooms_process(stage: AcpStage, random: Random) -> None:
    await _signal_a_working_process(stage, random, signal.SIGTERM)


async def kill_every_process(stage: AcpStage, random: Random) -> None:
    """Those that are idle or still starting too."""
    await stage.chance_of(stage.processes)
    stage.note_cut()
    for process in stage.processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()


async def freeze_a_rooms_process(stage: AcpStage, random: Random) -> None:
    with suppress(psutil.NoSuchProcess):
        if process := await _working_process(stage, random):
            process.suspend()
            try:
                await asyncio.sleep(random.uniform(1, 5))
            finally:
                process.resume()


async def _signal_a_working_process(stage: AcpStage, random: Random, number: signal.Signals) -> None:
    with suppress(psutil.NoSuchProcess):
        if process := await _working_process(stage, random):
            stage.note_cut()
            process.send_signal(number)


async def _working_process(stage: AcpStage, random: Random) -> psutil.Process | None:
    """One that is running a command, or failing that any."""
    processes = await stage.chance_of(stage.processes_in_a_command) or stage.processes()
    return random.choice(processes) if processes else None
