import asyncio
import contextlib

import pytest
from starlette.responses import RedirectResponse
from starlette.websockets import WebSocket
from structlog.testing import capture_logs

from band_opencode.band import phoenix
from band_opencode.band.socket import BandSocket
from band_opencode.core.errors import SetupError
from band_opencode.core.model.chat import without_address
from band_opencode.standins.hosting import Host


class Recorder:
    """A listener that queues each call as (name, *arguments)."""

    def __init__(self):
        self.calls = asyncio.Queue()

    def __getattr__(self, name):
        return lambda *arguments: self.calls.put_nowait((name, *arguments))

    async def next(self):
        return await asyncio.wait_for(self.calls.get(), 20)


@contextlib.asynccontextmanager
async def running(world, url=None):
    world.heard = Recorder()
    world.socket = BandSocket(
        world.session, url or world.band.ws_url, world.agent.api_key, world.agent.id, world.rest.clock, world.heard
    )
    world.task = asyncio.create_task(world.socket.run())
    try:
        yield
    finally:
        world.task.cancel()
        await asyncio.gather(world.task, return_exceptions=True)


@pytest.fixture
async def live(world):
    async with running(world):
        assert await world.heard.next() == ("connected",)
        assert await world.socket.follow(world.room.id)
        yield world


async def assert_next_is_a_new_message(live):
    row = live.say("ping")
    name, room_id, message = await live.heard.next()
    assert (name, room_id, message.id, without_address(message.text)) == ("message", live.room.id, row.id, "ping")


def push(live, kind, event, payload):
    subject = live.agent if kind.startswith("agent") else live.room
    live.band.push(live.agent, f"{kind}:{subject.id}", event, payload)


@pytest.mark.parametrize("with_join_ref", [True, False])
async def test_messages_arrive(live, with_join_ref):
    live.band.sockets.pushes_carry_join_ref = with_join_ref
    await assert_next_is_a_new_message(live)
    assert live.socket.state == "up"


async def test_a_burst_and_the_largest_message_arrive_whole_and_in_order(live):
    rows = [live.say(text) for text in ("x" + "\x01" * 524_287, *map(str, range(3000)))]
    assert [(await live.heard.next())[2].text for _ in rows] == [row.content for row in rows]


async def test_only_text_from_others_that_mentions_the_agent_is_a_message(live):
    row = live.say("first").to_json()
    await live.heard.next()
    for change in (
        {"message_type": "thought"},
        {"sender_id": live.agent.id},
        {"metadata": {"mentions": [{"id": live.ada.id}]}},
        {"metadata": {"mentions": [{"id": live.agent.id, "kind": "reference"}]}},
        {"id": None},
    ):
        push(live, "chat_room", "message_created", row | change)
    push(live, "chat_room", "message_created", [])
    push(live, "chat_room", "something_new", {})
    push(live, "agent_rooms", "room_added", {"id": 7})
    await assert_next_is_a_new_message(live)


async def test_rooms_and_rosters_come_and_go(live):
    live.band.join(live.room, live.band.add_user("Bob"))
    live.band.leave(live.room, live.agent)
    expected = ["roster_changed", "roster_changed", "room_removed"]
    assert [await live.heard.next() for _ in expected] == [(name, live.room.id) for name in expected]
    assert not await live.socket.follow(live.room.id)
    live.band.join(live.room, live.agent)
    assert await live.heard.next() == ("room_added", live.room.id, "")
    assert await live.socket.follow(live.room.id)
    await assert_next_is_a_new_message(live)
    push(live, "room_participants", "room_deleted", {"id": live.room.id})
    assert await live.heard.next() == ("room_removed", live.room.id)
    await live.band.until(lambda: not live.band.listening(live.agent, live.room))


async def test_many_rooms_can_be_followed_at_once_and_twice(live):
    rooms = [live.band.add_room(live.agent) for _ in range(2000)]
    assert all(await asyncio.gather(*(live.socket.follow(room.id) for room in rooms * 2)))
    assert all(live.band.listening(live.agent, room) for room in rooms)


async def test_following_again_right_after_unfollowing(live):
    live.socket.unfollow(live.room.id)
    assert await live.socket.follow(live.room.id)
    await assert_next_is_a_new_message(live)


async def test_control_signals_are_passed_on_once(live):
    for _ in range(2):
        push(live, "agent_control", "agent.control", {"mode": "stop", "room_id": "r", "correlation_id": "1"})
    push(live, "agent_control", "agent.control", {"mode": "stop", "scope": "room"})
    push(live, "agent_control", "agent.control", {"mode": "rewind", "scope": "agent"})
    live.band.control(live.agent, "play")
    assert [await live.heard.next() for _ in range(2)] == [("control", "stop", "r"), ("control", "play", None)]


async def test_a_listener_that_raises_does_not_end_the_connection(live):
    live.heard.roster_changed = lambda _: 1 / 0
    live.band.join(live.room, live.band.add_user("Bob"))
    await assert_next_is_a_new_message(live)


async def test_crashed_channels_are_joined_again(live):
    live.band.crash_channel(live.agent, f"chat_room:{live.room.id}")
    assert await live.heard.next() == ("room_rejoined", live.room.id)
    live.band.crash_channel(live.agent, f"agent_control:{live.agent.id}")
    assert await live.heard.next() == ("connected",)
    live.band.control(live.agent, "interrupt")
    assert await live.heard.next() == ("control", "interrupt", None)
    await assert_next_is_a_new_message(live)


async def test_it_reconnects_after_an_outage(live):
    await live.band.go_down()
    await live.band.until(lambda: live.socket.state == "down")
    assert (live.socket.state, await live.socket.follow(live.room.id)) == ("down", False)
    live.band.faults.fail("GET", "websocket", 401)
    await live.band.come_up()
    assert await live.heard.next() == ("connected",)
    assert not live.band.listening(live.agent, live.room)
    assert await live.socket.follow(live.room.id)
    await assert_next_is_a_new_message(live)


async def test_a_join_in_flight_ends_with_its_connection(live):
    live.band.faults.latency_s = 60
    joining = asyncio.create_task(live.socket.follow("another"))
    await asyncio.sleep(0)
    live.band.drop_sockets()
    assert await asyncio.wait_for(joining, 10) is False


async def test_an_unanswered_heartbeat_ends_the_connection(world, monkeypatch):
    monkeypatch.setattr(phoenix, "HEARTBEAT_INTERVAL_S", 0.01)
    monkeypatch.setattr(phoenix, "HEARTBEAT_TIMEOUT_S", 0.2)
    async with running(world):
        assert await world.heard.next() == ("connected",)
        world.band.faults.latency_s = 60
        await world.band.until(lambda: world.socket.state != "up")
        assert world.socket.state == "down"


@pytest.mark.parametrize("how", [{"retry_after": 77}, {"body": {"error": {"retry_after": 77}}, "retry_after": 5}])
async def test_it_waits_as_long_as_band_asks(world, how):
    world.band.faults.fail("GET", "websocket", 429, **how)
    with capture_logs() as logs:
        async with running(world):
            await world.band.until(lambda: logs)
    assert logs[0]["retry_in_s"] == 77


async def test_a_forbidden_upgrade_is_reported_and_tried_again(world):
    world.band.faults.fail("GET", "websocket", 403, body="")
    async with running(world):
        assert [await world.heard.next() for _ in range(2)] == [("upgrade_forbidden",), ("connected",)]


async def test_a_refused_join_is_tried_until_it_works(live):
    room = live.band.add_room(live.agent)
    assert await live.heard.next() == ("room_added", room.id, room.title or "")
    live.band.sockets.room_joins_to_crash = 3
    assert not await live.socket.follow(room.id)
    assert await live.heard.next() == ("room_rejoined", room.id)
    assert live.band.listening(live.agent, room)


async def test_a_close_with_1001_ends_the_agent_only_if_another_process_holds_it(live, monkeypatch):
    monkeypatch.setattr("band_opencode.band.socket.CONFLICTS_TO_BELIEVE", 2)
    monkeypatch.setattr("band_opencode.band.socket.CONFLICT_RECHECK_S", 0)
    live.band.sockets.announces_supersede = False
    live.band.supersede(live.agent)
    assert await live.heard.next() == ("connected",)

    evicted = live.task
    async with running(live):
        with pytest.raises(SetupError, match="Another process took over"):
            await asyncio.wait_for(evicted, 10)
        assert (live.socket.state, live.heard.calls.qsize()) == ("up", 1)


async def test_a_supersede_is_final_unless_band_says_otherwise(live):
    with capture_logs() as logs:
        push(live, "agent_control", "supersede", {"retryable": True})
        assert await live.heard.next() == ("connected",)
    assert "Band socket is down" in [log["event"] for log in logs]
    live.band.supersede(live.agent)
    with pytest.raises(SetupError, match="Another process took over"):
        await live.task
    assert live.socket.state == "off"


async def test_cancelling_closes_the_connection(live):
    live.task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await live.task
    await live.band.until(lambda: not live.band.sockets.connected(live.agent))


async def test_the_key_does_not_follow_a_redirect(world):
    async def redirect(scope, receive, send):
        await WebSocket(scope, receive, send).send_denial_response(RedirectResponse(world.band.rest_url))

    async with Host(redirect) as front, running(world, front.url.replace("http", "ws")):
        await world.band.until(lambda: world.socket.state == "down")
    assert world.band.faults.request_count == 0


async def test_a_close_code_that_asks_for_a_pause_gets_one(world):
    async def overloaded(scope, receive, send):
        socket = WebSocket(scope, receive, send)
        await socket.accept()
        await socket.close(1013)

    with capture_logs() as logs:
        async with Host(overloaded) as front, running(world, front.url.replace("http", "ws")):
            await world.band.until(lambda: logs)
    assert 30 <= logs[0]["retry_in_s"] <= 60
