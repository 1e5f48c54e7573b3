"""Faults of a shared `opencode serve`, and of the wire to it."""

import asyncio
from random import Random

from band_opencode.standins.proxy import Event
from benchmarks.chaos.runtimes import ServeStage

# Each loads by itself after a reload, so one can stay at 503 while the others work.
MAY_STICK = ("/session/status", "/agent", "/config", "/config/providers", "/command", "/skill", "/mcp", "/permission")
PROMPT = "/prompt(_async)?$"  # on either version


async def kill_opencode(stage: ServeStage, random: Random) -> None:
    async with stage.opencode_lock:
        stage.note_cut()
        await stage.opencode.kill()
        await asyncio.sleep(random.uniform(0, 1))
        await stage.opencode.start()


async def reload_opencode(stage: ServeStage, random: Random) -> None:
    async with stage.opencode_lock:
        stage.note_cut()
        await stage.call_opencode("POST", "/api/location/reload" if stage.is_on_version_2 else "/instance/dispose")
        await asyncio.sleep(2)
        if stuck := [path for path in MAY_STICK if await stage.call_opencode("GET", path) == 503]:
            print(f"        OpenCode answers 503 for {stuck[0]}, so it is restarted as an operator would", flush=True)
            stage.note_cut()
            await stage.opencode.kill()
            await stage.opencode.start()


async def delete_a_session(stage: ServeStage, random: Random) -> None:
    async with stage.opencode_lock, stage.sending:
        for lane in random.sample(stage.lanes, len(stage.lanes)):
            sessions = [id for row in lane.posts if (id := row.metadata.get("opencode_session_id"))]
            if sessions and lane.is_idle:
                root = "/api" if stage.is_on_version_2 else ""
                await stage.call_opencode("DELETE", f"{root}/session/{sessions[-1]}")
                return


async def kill_bridge_as_it_prompts(stage: ServeStage, random: Random) -> None:
    async with stage.restarting_bridge() as daemon:
        prompt = stage.proxy.faults.hold("POST", PROMPT, after=random.random() < 0.5)
        await stage.chance_of(lambda: prompt.waiting)
        await daemon.kill()
        prompt.release()


async def drop_the_event_stream(stage: ServeStage, random: Random) -> None:
    stage.proxy.refuse_streams = True
    stage.proxy.drop_streams()
    await asyncio.sleep(random.uniform(0, 4))
    stage.proxy.refuse_streams = False


async def mute_the_event_stream(stage: ServeStage, random: Random) -> None:
    stage.proxy.mute_streams = True
    await asyncio.sleep(random.uniform(1, 3))
    stage.proxy.mute_streams = False


async def repeat_events_late(stage: ServeStage, random: Random) -> None:
    def repeat(event: Event) -> None:
        if not event.get("payload", event)["type"].endswith(".delta"):
            asyncio.get_running_loop().call_later(random.uniform(0, 3), stage.proxy.inject, event)

    stage.proxy.on_event = repeat
    await asyncio.sleep(2)
    stage.proxy.on_event = None


async def swallow_a_prompt(stage: ServeStage, random: Random) -> None:
    stage.proxy.faults.fail("POST", PROMPT, 204, body="")


async def lose_opencodes_answers(stage: ServeStage, random: Random) -> None:
    stage.proxy.faults.lose_response("POST", f"{PROMPT}|/reply$", times=3)
