"""The faults. Each is injected at the wire or by a signal, and ends by itself or after a few requests."""

import asyncio
import time
from contextlib import suppress
from random import Random

import psutil

from band_opencode.sandbox.daemon import DaemonProcess
from band_opencode.sandbox.proxy import Event
from benchmarks.chaos.stage import Stage

POSTS = r"/(messages|events)$"
ALL_BUT_THE_INDICATOR = r"^(?!.*/activity$)"
CHANCE_TO_STRIKE_S = 8  # how long a fault waits for the request or the write that it is aimed at


async def kill_bridge(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        await daemon.kill()
        await asyncio.sleep(random.uniform(0, 1))


async def kill_bridge_before_a_receipt(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        receipt = stage.band.faults.hold("POST", "/messages$", after=True)
        with suppress(TimeoutError):
            await stage.band.until(lambda: receipt.waiting, CHANCE_TO_STRIKE_S)
        await daemon.kill()
        receipt.release()


async def kill_bridge_as_it_prompts(stage: Stage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        prompt = stage.proxy.faults.hold("POST", "/prompt_async$", after=random.random() < 0.5)
        with suppress(TimeoutError):
            await stage.band.until(lambda: prompt.waiting, CHANCE_TO_STRIKE_S)
        await daemon.kill()
        prompt.release()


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


async def kill_opencode(stage: Stage, random: Random) -> None:
    async with stage.opencode_lock:
        stage.cuts.append(time.monotonic())
        await stage.opencode.kill()
        await asyncio.sleep(random.uniform(0, 1))
        await stage.opencode.start()


async def reload_opencode(stage: Stage, random: Random) -> None:
    async with stage.opencode_lock:
        stage.cuts.append(time.monotonic())
        await stage.call_opencode("POST", "/instance/dispose")
        await asyncio.sleep(2)
        if await stage.call_opencode("GET", "/session/status") == 503:
            print("        OpenCode did not survive its reload, so it is restarted as an operator would", flush=True)
            stage.cuts.append(time.monotonic())
            await stage.opencode.kill()
            await stage.opencode.start()


async def delete_a_session(stage: Stage, random: Random) -> None:
    async with stage.opencode_lock, stage.sending:
        for lane in random.sample(stage.lanes, len(stage.lanes)):
            sessions = [id for row in lane.posts if (id := row.metadata.get("opencode_session_id"))]
            if sessions and lane.is_idle:
                await stage.call_opencode("DELETE", f"/session/{sessions[-1]}")
                return


async def drop_the_event_stream(stage: Stage, random: Random) -> None:
    stage.proxy.refuse_streams = True
    stage.proxy.drop_streams()
    await asyncio.sleep(random.uniform(0, 4))
    stage.proxy.refuse_streams = False


async def mute_the_event_stream(stage: Stage, random: Random) -> None:
    stage.proxy.mute_streams = True
    await asyncio.sleep(random.uniform(1, 3))
    stage.proxy.mute_streams = False


async def repeat_events_late(stage: Stage, random: Random) -> None:
    def repeat(event: Event) -> None:
        if event["payload"]["type"] != "message.part.delta":
            asyncio.get_running_loop().call_later(random.uniform(0, 3), stage.proxy.inject, event)

    stage.proxy.on_event = repeat
    await asyncio.sleep(2)
    stage.proxy.on_event = None


async def swallow_a_prompt(stage: Stage, random: Random) -> None:
    stage.proxy.faults.fail("POST", "/prompt_async$", 204, body="")


async def lose_opencodes_answers(stage: Stage, random: Random) -> None:
    stage.proxy.faults.lose_response("POST", "/(prompt_async|reply)$", times=3)


async def make_the_provider_refuse(stage: Stage, random: Random) -> None:
    stage.provider_refusals = random.randint(1, 3)


async def lose_receipts(stage: Stage, random: Random) -> None:
    stage.band.faults.lose_response("POST", "/messages$", times=2)
    stage.band.faults.lose_response("POST", "/(events|processing|processed)$", times=random.randint(2, 6))


async def make_band_fail(stage: Stage, random: Random) -> None:
    stage.band.faults.fail("*", ALL_BUT_THE_INDICATOR, random.choice([500, 502, 503]), times=random.randint(5, 20))


async def make_band_throttle(stage: Stage, random: Random) -> None:
    stage.band.faults.fail("POST", POSTS, 429, times=3, retry_after=random.randint(1, 2))


async def take_band_down(stage: Stage, random: Random) -> None:
    async with stage.band_lock:
        await stage.band.go_down()
        await asyncio.sleep(random.uniform(0.5, 3))
        await stage.band.come_up()


async def drop_sockets(stage: Stage, random: Random) -> None:
    stage.band.drop_sockets()


async def drop_pushes(stage: Stage, random: Random) -> None:
    stage.band.drop_pushes(random.randint(1, 4))


# A run deals from the top, and starts over when it runs out. So a short one gets the harshest.
DECK = (
    kill_bridge_before_a_receipt,
    kill_opencode,
    lose_receipts,
    drop_pushes,
    swallow_a_prompt,
    drop_sockets,
    kill_bridge,
    drop_the_event_stream,
    reload_opencode,
    kill_bridge_as_it_prompts,
    take_band_down,
    make_band_fail,
    terminate_bridge,
    lose_opencodes_answers,
    mute_the_event_stream,
    repeat_events_late,
    make_the_provider_refuse,
    make_band_throttle,
    fill_the_disk,
    delete_a_session,
    start_a_second_bridge,
)
