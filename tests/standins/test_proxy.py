import asyncio
from contextlib import asynccontextmanager
from urllib.parse import quote

import httpx
import pytest
from httpx_sse import aconnect_sse

from band_opencode.standins.hosting import Changes
from band_opencode.standins.proxy import FaultProxy

until = Changes().until
both_streams = pytest.mark.parametrize("path", ["/event", "/global/event"])


@pytest.fixture
async def server(shared_opencode):
    return await shared_opencode()


@pytest.fixture
async def proxy(server):
    async with FaultProxy(server.url) as proxy:
        yield proxy


@pytest.fixture
async def client(server, proxy):
    async with server.client() as client:
        client.base_url = proxy.url
        yield client


def unwrapped(event):
    return event.get("payload", event)


def created_title(event):
    event = unwrapped(event)
    return event["properties"]["info"]["title"] if event["type"] == "session.created" else None


@asynccontextmanager
async def listening(client, path="/event"):
    async with asyncio.timeout(30), aconnect_sse(client, "GET", path) as source:
        events = (frame.json() async for frame in source.aiter_sse())
        assert unwrapped(await anext(events))["type"] == "server.connected"
        yield events


async def create(client, title, **options):
    return (await client.post("/session", json={"title": title}, **options)).raise_for_status().json()


async def next_title(events):
    return await anext(title async for event in events if (title := created_title(event)))


async def read_to_the_end(events):
    return [event["type"] async for event in events]


async def test_queries_bodies_and_auth_pass_untouched(client, tmp_path):
    directory = tmp_path / "a b&c#d+世界"
    directory.mkdir()
    session = await create(client, "x" * 5000, params={"directory": quote(str(directory))})

    assert (session["directory"], session["title"]) == (str(directory), "x" * 5000)
    assert (await client.get("/session/ses_absent")).json()["name"] == "NotFoundError"
    assert (await client.get("/event", auth=("opencode", "wrong"))).status_code == 401


@both_streams
async def test_streams_can_be_dropped_and_refused(client, proxy, path):
    async with listening(client, path) as events:
        assert proxy.streams == 1
        proxy.refuse_streams = True
        proxy.drop_streams()
        with pytest.raises(httpx.TransportError):
            await next_title(events)
    assert (await client.get(path)).status_code == 503

    proxy.refuse_streams = False
    async with listening(client, path) as events:
        await create(client, "back\u2028again")
        assert await next_title(events) == "back\u2028again"
    await until(lambda: proxy.streams == 0)


@both_streams
async def test_a_muted_stream_stays_open_and_loses_events(client, proxy, path):
    seen = []
    proxy.on_event = seen.append
    proxy.mute_streams = True
    async with listening(client, path) as events:
        await create(client, "lost")
        await until(lambda: "lost" in map(created_title, seen))
        proxy.mute_streams = False
        await create(client, "heard")

        assert await next_title(events) == "heard"


async def test_events_can_be_injected_dropped_and_repeated(client, proxy):
    copies = {"dropped": 0, "twice": 2}
    proxy.rewrite_event = lambda event: [event] * copies.get(created_title(event), 1)
    async with listening(client) as events:
        proxy.inject({"type": "session.created", "properties": {"info": {"title": "injected"}}})
        for title in ("dropped", "twice", "once"):
            await create(client, title)

        assert [await next_title(events) for _ in range(4)] == ["injected", "twice", "twice", "once"]


async def test_a_prompt_can_be_accepted_and_never_delivered(client, proxy):
    path = f"/session/{(await create(client, 'swallowed'))['id']}"
    proxy.faults.fail("POST", "/prompt_async", 204, body="")
    for text, route, status in [("swallowed", "prompt_async", 204), ("stored", "message", 200)]:
        body = {"noReply": True, "parts": [{"type": "text", "text": text}]}
        assert (await client.post(f"{path}/{route}", json=body)).status_code == status

    assert [message["parts"][0]["text"] for message in (await client.get(f"{path}/message")).json()] == ["stored"]


async def test_a_stream_that_opencode_ends_is_ended_cleanly(client):
    async with listening(client) as events:
        await create(client, "first")
        assert await next_title(events) == "first"  # the greeting alone does not show that OpenCode is listening
        (await client.post("/instance/dispose")).raise_for_status()

        assert (await read_to_the_end(events))[-1] == "server.instance.disposed"


async def test_a_dead_target_cuts_streams_and_gives_502_until_it_is_back(client, server):
    async with listening(client) as events:
        await server.kill()
        with pytest.raises(httpx.TransportError):
            await read_to_the_end(events)
    assert (await client.get("/global/health")).status_code == 502

    await server.start()
    assert (await client.get("/global/health")).json()["healthy"]
