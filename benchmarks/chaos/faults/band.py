"""Faults of Band, and of whatever stands between it and the daemon."""

import asyncio
import math
from random import Random

from benchmarks.chaos.stage import Stage

POSTS = r"/(messages|events)$"
ALL_BUT_THE_INDICATOR = r"^(?!.*/activity$)"
REST = r"^(?!.*/websocket$)"
SOCKET = r"/websocket$"
GATEWAY_PAGE = "<html><body><h1>Request blocked</h1></body></html>"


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


async def refuse_every_call_with_a_page(stage: Stage, random: Random) -> None:
    async with stage.band_lock:
        stage.band.faults.fail("*", REST, random.choice([403, 404, 422]), times=None, body=GATEWAY_PAGE)
        await asyncio.sleep(random.uniform(3, 8))
        stage.band.faults.heal()


async def refuse_the_key_on_an_idle_check(stage: Stage, random: Random) -> None:
    """A busy room lists its messages too, so an idle one is picked if there is any."""
    lane = max(random.sample(stage.lanes, len(stage.lanes)), key=lambda lane: lane.is_idle)
    stage.band.faults.fail("GET", f"/{lane.room.id}/messages$", 401)


async def refuse_a_socket_upgrade(stage: Stage, random: Random) -> None:
    stage.band.faults.fail("GET", SOCKET, 403, body=GATEWAY_PAGE)
    stage.band.drop_sockets()


async def refuse_the_room_list(stage: Stage, random: Random) -> None:
    stage.band.faults.fail("GET", "/chats$", 403, times=random.randint(1, 3), body=GATEWAY_PAGE)
    stage.band.drop_sockets()


async def refuse_joins(stage: Stage, random: Random) -> None:
    stage.band.sockets.room_joins_to_crash = random.randint(1, 3)
    stage.band.drop_sockets()


async def answer_without_success(stage: Stage, random: Random) -> None:
    for path in ("/processing$", "/processed$"):
        stage.band.faults.fail("POST", path, 200, times=random.randint(1, 2), body={"data": {"success": False}})


async def fill_a_room(stage: Stage, random: Random) -> None:
    async with stage.room_lock:
        room = stage.busy_lane(random).room
        limit, room.max_rows = room.max_rows, len(room.rows)
        await asyncio.sleep(random.uniform(2, 6))
        room.max_rows = limit


async def remove_an_agent_and_add_it_again(stage: Stage, random: Random) -> None:
    async with stage.room_lock, stage.sending:  # nobody can mention an agent that is not in the room
        # Removal fails a room's other requests by design, where the verdict cannot see it: only messages come back.
        lanes = await stage.band.until(
            lambda: [lane for lane in stage.lanes if not lane.unattended & lane.unanswered()], math.inf
        )
        lane = random.choice([lane for lane in lanes if lane.unanswered()] or lanes)
        stage.band.leave(lane.room, lane.agent)
        await asyncio.sleep(random.uniform(0.5, 4))
        stage.band.join(lane.room, lane.agent)
