"""The stand-in's Phoenix socket, and the faults it can inject."""

import asyncio
import json

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from band_opencode.standins.band import BandStandIn


@pytest.fixture
async def band():
    async with BandStandIn() as band:
        yield band


@pytest.fixture
def ada(band):
    return band.add_user("Ada")


@pytest.fixture
def agent(band, ada):
    return band.add_agent("Coder", ada)


@pytest.fixture
def room(band, ada, agent):
    return band.add_room(ada, agent)


@pytest.fixture
async def http(band, agent):
    options = {"headers": {"X-API-Key": agent.api_key}, "trust_env": False, "verify": False}
    async with httpx.AsyncClient(base_url=f"{band.rest_url}/api/v1/agent", **options) as client:
        yield client


def dial(band, member, query="vsn=2.0.0"):
    return connect(f"{band.ws_url}?{query}", additional_headers={"x-api-key": member.api_key}, proxy=None)


async def receive(socket):
    return json.loads(await asyncio.wait_for(socket.recv(), 10))


async def join(socket, topic, ref="1"):
    await socket.send(json.dumps([ref, ref, topic, "phx_join", {}]))
    return (await receive(socket))[4]["status"]


async def close_code(socket):
    with pytest.raises(ConnectionClosed):
        await receive(socket)
    return socket.close_code


def post_thought(http, room):
    return http.post(f"/chats/{room.id}/events", json={"event": {"content": "Hm", "message_type": "thought"}})


async def test_only_text_that_mentions_the_agent_is_pushed(band, ada, agent, room):
    async with dial(band, agent) as socket:
        assert not band.listening(agent, room)
        assert await join(socket, f"chat_room:{room.id}", "7") == "ok"
        assert band.listening(agent, room)
        band.say(room, ada, "to nobody")
        band.say(room, ada, "about you", references=[agent])
        band.say(room, agent, "my own", [ada])
        row = band.say(room, ada, "hello", [agent])
        *head, payload = await receive(socket)
    assert head == ["7", None, f"chat_room:{room.id}", "message_created"]
    assert (payload["id"], payload["content"]) == (row.id, f"@[[{agent.id}]] hello")
    await band.until(lambda: not band.listening(agent, room))


async def test_pushes_can_take_the_other_documented_shape(band, ada, agent, room):
    band.sockets.pushes_carry_join_ref = band.sockets.pushes_carry_attachments = False
    async with dial(band, agent) as socket:
        await join(socket, f"chat_room:{room.id}")
        band.say(room, ada, "see", [agent], [band.upload(room, "a.txt", b"a", "text/plain")])
        join_ref, *_, payload = await receive(socket)
    assert join_ref is None
    assert "attachments" not in payload


async def test_heartbeat_second_join_and_leave(band, agent, room):
    topic, fine = f"chat_room:{room.id}", {"status": "ok", "response": {}}
    async with dial(band, agent) as socket:
        await socket.send(json.dumps([None, "9", "phoenix", "heartbeat", {}]))
        assert await receive(socket) == [None, "9", "phoenix", "phx_reply", fine]
        await join(socket, topic)
        await socket.send(json.dumps(["2", "2", topic, "phx_join", {}]))
        await socket.send(json.dumps(["2", "3", topic, "phx_leave", {}]))
        assert [await receive(socket) for _ in range(4)] == [
            ["1", "1", topic, "phx_close", {}],
            ["2", "2", topic, "phx_reply", fine],
            ["2", "3", topic, "phx_reply", fine],
            ["2", "2", topic, "phx_close", {}],
        ]
        assert not band.listening(agent, room)


async def test_other_peoples_topics_are_refused(band, ada, agent):
    elsewhere = band.add_room(ada)
    async with dial(band, agent) as socket:
        for topic in (f"chat_room:{elsewhere.id}", f"room_participants:{elsewhere.id}", f"agent_rooms:{ada.id}", "x"):
            assert await join(socket, topic) == "error"


async def test_membership_control_and_contacts_are_pushed(band, ada, agent, room):
    bob = band.add_user("Bob")
    async with dial(band, agent) as socket:
        for kind in ("agent_rooms", "agent_control", "agent_contacts"):
            await join(socket, f"{kind}:{agent.id}")
        await join(socket, f"room_participants:{room.id}")
        other = band.add_room(ada, agent)
        band.join(room, bob)
        band.leave(room, bob)
        band.leave(other, agent)
        band.delete_room(room)
        request = band.contacts.request(bob, agent)
        band.control(agent, "play", push=False)
        band.control(agent, "interrupt")
        *pushes, signal = [await receive(socket) for _ in range(8)]
    assert [(push[3], push[4]["id"]) for push in pushes] == [
        ("room_added", other.id),
        ("participant_added", bob.id),
        ("participant_removed", bob.id),
        ("room_removed", other.id),
        ("room_deleted", room.id),
        ("room_removed", room.id),
        ("contact_request_received", request.id),
    ]
    assert (signal[3], signal[4]["mode"], signal[4]["scope"]) == ("agent.control", "interrupt", "agent")


async def test_the_newest_connection_wins(band, agent, room):
    async with dial(band, agent) as first:
        await join(first, f"agent_control:{agent.id}")
        async with dial(band, agent) as second:
            *_, event, notice = await receive(first)
            assert (event, notice["retryable"]) == ("supersede", False)
            assert await close_code(first) == 1001
            await join(second, f"chat_room:{room.id}")
            assert band.listening(agent, room)


@pytest.mark.parametrize(
    ("query", "status"), [("on_conflict=reject", 409), ("on_conflict=maybe", 400), ("agent_id=other", 403)]
)
async def test_refused_upgrades(band, agent, query, status):
    async with dial(band, agent):
        with pytest.raises(InvalidStatus) as refused:
            await dial(band, agent, f"vsn=2.0.0&{query}")
    assert refused.value.response.status_code == status
    body = refused.value.response.body
    assert not body if status == 403 else json.loads(body)["error"]["code"]


async def test_a_wrong_protocol_or_silence_ends_the_socket(band, agent):
    async with dial(band, agent, query="") as socket:
        assert await close_code(socket) == 1011
    async with dial(band, agent) as socket:
        await socket.send(json.dumps([1, 1, "phoenix", "heartbeat", {}]))
        assert await close_code(socket) == 1011
    band.sockets.silence_limit_s = 0.01
    async with dial(band, agent) as socket:
        assert await close_code(socket) == 1006


async def test_lost_push_crashed_channel_and_dropped_socket(band, ada, agent, room):
    topic = f"chat_room:{room.id}"
    band.faults.latency_s = 0.01
    async with dial(band, agent) as socket:
        await join(socket, topic)
        band.drop_pushes(1)
        band.say(room, ada, "lost", [agent])
        heard = band.say(room, ada, "heard", [agent])
        assert (await receive(socket))[4]["id"] == heard.id
        band.crash_channel(agent, topic)
        assert await receive(socket) == ["1", "1", topic, "phx_error", {}]
        assert not band.listening(agent, room)
        band.drop_sockets()
        assert await close_code(socket) == 1006


async def test_an_outage_cuts_everything_and_keeps_the_port(band, agent, room, http):
    hold = band.faults.hold("POST", "/events$")
    async with dial(band, agent) as socket:
        post = asyncio.create_task(post_thought(http, room))
        await band.until(lambda: hold.waiting)
        await band.go_down()
        assert await close_code(socket) == 1006
    for request in (post, http.get("/me")):
        with pytest.raises(httpx.TransportError):
            await request
    await band.come_up()
    assert (await http.get(f"/chats/{room.id}")).status_code == 200
    assert room.rows == []


async def test_injected_failures_run_out_or_heal(band, agent, room, http):
    band.faults.fail("POST", "/events$", 429, times=2, retry_after=3)
    answers = [await post_thought(http, room) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [429, 429, 201]
    assert answers[0].headers["retry-after"] == "3"
    assert len(room.rows) == 1
    assert (band.faults.request_count, band.faults.requests[0].body["event"]["content"]) == (3, "Hm")
    band.faults.fail("*", "", 502, times=None, body="Bad gateway")
    assert (await http.get("/me")).text == "Bad gateway"
    with pytest.raises(InvalidStatus, match="502"):
        await dial(band, agent)
    band.faults.heal()
    assert (await http.get("/me")).status_code == 200


async def test_a_lost_response_still_posts(band, room, http):
    band.faults.lose_response("POST", "/events$")
    with pytest.raises(httpx.TransportError):
        await post_thought(http, room)
    assert len(room.rows) == 1


@pytest.mark.parametrize(("after", "rows_while_held"), [(False, 0), (True, 1)])
async def test_a_hold_stalls_the_request_or_its_response(band, room, http, after, rows_while_held):
    hold = band.faults.hold("POST", "/events$", after=after)
    post = asyncio.create_task(post_thought(http, room))
    await band.until(lambda: hold.waiting)
    assert (len(room.rows), post.done()) == (rows_while_held, False)
    hold.release()
    assert ((await post).status_code, len(room.rows), hold.waiting) == (201, 1, 0)


async def test_until_gives_up(band):
    with pytest.raises(TimeoutError):
        await band.until(lambda: False, timeout=0.01)
