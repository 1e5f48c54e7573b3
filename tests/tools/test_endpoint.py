import asyncio
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
from httpx import URL

from band_opencode.tools import mcp_server
from band_opencode.tools.endpoint import ToolEndpoint
from band_opencode.tools.mcp_app import MAX_REQUEST_BYTES, open_app
from band_opencode.tools.toolbox import CHAT_TOOL_NAMES


@pytest.fixture
async def endpoint(bench):
    endpoint = ToolEndpoint()
    endpoint.add("full", bench.toolbox)
    yield endpoint
    await endpoint.close()


async def rpc(url, method, params=None, authorization="Bearer full"):
    """The result, or the HTTP status if it is not 200."""
    headers = {"Authorization": authorization, "Accept": "application/json, text/event-stream"}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
    async with httpx.AsyncClient(trust_env=False, timeout=30, headers=httpx.Headers(headers, "utf-8")) as http:
        response = await http.post(url, json=body)
    return response.json()["result"] if response.status_code == 200 else response.status_code


async def test_the_token_selects_the_toolbox(bench, endpoint):
    endpoint.add("chat", await bench.equip([]))
    url = await endpoint.ensure()
    assert URL(url).host == "127.0.0.1"
    assert len((await rpc(url, "tools/list"))["tools"]) > len(CHAT_TOOL_NAMES)
    listed = await rpc(url, "tools/list", authorization="Bearer chat")
    assert {tool["name"] for tool in listed["tools"]} == CHAT_TOOL_NAMES
    endpoint.remove("chat")
    for authorization in ("Bearer chat", "Bearer", "", "Basic full", "Bearer fül"):
        assert await rpc(url, "tools/list", authorization=authorization) == 401


async def test_it_offers_tools_and_nothing_else(endpoint):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    offered = (await rpc(await endpoint.ensure(), "initialize", hello))["capabilities"]
    assert offered.keys() - {"experimental"} == {"tools"}


async def test_results_errors_and_images(bench, endpoint):
    url, room = await endpoint.ensure(), {"chat_id": bench.room.id}
    file = bench.band.upload(bench.room, "a.png", b"\x89PNG", "image/png")
    bench.band.say(bench.room, bench.ada, "look", [bench.agent], [file])
    image = await rpc(url, "tools/call", {"name": "band_read_room_file", "arguments": room | {"file_id": file.id}})
    assert image["content"] == [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]
    refusal = await rpc(url, "tools/call", {"name": "band_no_reply"})
    assert refusal["isError"]
    assert bench.room.id in refusal["content"][0]["text"]


async def test_an_oversized_request_is_refused(endpoint):
    url = URL(await endpoint.ensure())
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = f"POST /mcp HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer full\r\nContent-Length: {MAX_REQUEST_BYTES + 1}"
    writer.write(f"{head}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize("kill", [lambda server: server.task.cancel(), lambda server: server.listener.close()])
async def test_a_dead_server_is_replaced_once_on_a_new_port(endpoint, kill):
    (old,) = set(await asyncio.gather(*(endpoint.ensure() for _ in range(5))))
    kill(endpoint.server)
    (new,) = set(await asyncio.gather(*(endpoint.ensure(URL(old).port) for _ in range(5))))
    assert new != old
    assert (await rpc(new, "tools/list"))["tools"]


async def test_the_preferred_port_is_used_if_it_is_free(endpoint):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        url = await endpoint.ensure(taken.getsockname()[1])
        assert URL(url).port != taken.getsockname()[1]
    assert (await rpc(url, "tools/list"))["tools"]
    await endpoint.close()
    assert await endpoint.ensure(URL(url).port) == url


async def test_closing_does_not_wait_for_a_call(bench, endpoint):
    hold = bench.band.faults.hold("GET", "/contacts$")
    call = asyncio.create_task(rpc(await endpoint.ensure(), "tools/call", {"name": "band_list_contacts"}))
    await bench.band.until(lambda: hold.waiting)
    await asyncio.wait_for(endpoint.close(), 10)
    with pytest.raises(httpx.TransportError):
        await call


async def test_a_server_that_crashes_comes_back_on_its_port(endpoint, monkeypatch):
    crash, has_crashed = asyncio.Event(), asyncio.Event()

    async def fail():
        await crash.wait()
        raise OSError("a bug")

    @asynccontextmanager
    async def crashing_once(toolbox_for):
        monkeypatch.undo()
        try:
            async with asyncio.TaskGroup() as group, open_app(toolbox_for) as app:
                group.create_task(fail())
                yield app
        finally:
            has_crashed.set()

    monkeypatch.setattr(mcp_server, "open_app", crashing_once)
    url = await endpoint.ensure()
    crash.set()
    await has_crashed.wait()
    assert (await rpc(url, "tools/list"))["tools"]
