"""Faults of the daemon's own process."""

import asyncio
from contextlib import suppress
from random import Random

import psutil

from band_opencode.standins.daemon import DaemonProcess
from benchmarks.chaos.stage import CHANCE_TO_STRIKE_S, Stage


async def kill_bridge(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        await daemon.kill()
        await asyncio.sleep(random.uniform(0, 1))


async def kill_bridge_before_a_receipt(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        receipt = stage.band.faults.hold("POST", "/messages$", after=True)
        await stage.chance_of(lambda: receipt.waiting)
        await daemon.kill()
        receipt.release()


async def terminate_bridge(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        if exit_code := await daemon.stop():
            stage.mishaps.append(f"the daemon exited {exit_code} on SIGTERM")


async def fill_the_disk(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        with suppress(TimeoutError, psutil.NoSuchProcess):
            if daemon.pid:
                psutil.Process(daemon.pid).rlimit(psutil.RLIMIT_FSIZE, (1, 1))
            await asyncio.wait_for(daemon.wait(), CHANCE_TO_STRIKE_S)


async def start_a_second_bridge(stage: Stage, random: Random) -> None:
    async with stage.bridge_lock:
        first = stage.daemon
        async with DaemonProcess(first.config_path.parent / "second", first.config, first.environment) as second:
            try:
                await asyncio.wait_for(second.wait(), 30)
            except TimeoutError:
                stage.mishaps.append("a second daemon did not refuse to start")
