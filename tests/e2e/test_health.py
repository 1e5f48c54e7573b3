"""A fault in one directory, or in the server, is named by its cause, shown to the operator and mended if it can be."""

import asyncio
import json
from contextlib import suppress

import httpx
import pytest

from band_opencode.cli.status import describe
from band_opencode.ops.status_socket import read_statuses
from band_opencode.standins.model import Say
from band_opencode.standins.opencode import forestall_plugin_install
from benchmarks.addresses import free_address
from tests.support.raw_http import RawServer, response
from tests.support.world import PATIENCE_S


@pytest.mark.parametrize(("runtime", "flags"), [("serve", ["--serve"]), ("acp", [])])
async def test_an_invalid_config_is_named_and_its_repair_is_enough(world, flags):
    forestall_plugin_install(world.project / ".opencode")  # one that is cut short leaves a lock, which is waited for
    finder = world.project / ".opencode/agents/finder.md"
    finder.parent.mkdir(parents=True)
    finder.write_text("---\ntools: Bash, Read\n---\nFind things.\n")
    await world.prepare()
    await world.start_again(*flags)
    chat = world.chat
    assert await chat.settled(chat.say("hello")) == "failed"
    if flags:
        assert f"`{finder}` is invalid: `tools: Expected object" in chat.texts("error")[0]
    else:  # `opencode acp` exits over it
        assert f"`{finder}` is invalid" in chat.texts("error")[0]
        (config := world.project / "opencode.json").write_text('{"key": "' + "not-for-the-log " * 500)
        assert await chat.settled(chat.say("hello")) == "failed"
        assert f"`{config}` is invalid" in chat.texts("error")[1]
        assert "not-for-the-log" not in str(world.daemon.lines)
        config.unlink()

    finder.write_text("---\ndescription: Finds\n---\nFind things.\n")
    if flags:
        await world.until(lambda: world.daemon.logged("replacing opencode serve"))
    assert await chat.ask("and now?", Say("Works.")) == "Works."


async def test_an_unknown_major_version_is_named_and_messages_wait(world):
    page = response(200, b"<!doctype html>", "Content-Type: text/html\r\n")
    info = response(200, json.dumps({"version": "3.0.1"}).encode())
    async with RawServer({"/global/health": page, "/global/event": page, "/api/info": info}) as newer:
        await world.prepare()
        world.config["opencode"]["base_url"] = newer.url
        await world.start_again()
        world.chat.say("hello")
        assert "Messages wait" in (await world.chat.hears("The server is OpenCode 3.0.1")).text
        await world.daemon.stop()


async def test_a_directory_at_499_is_reloaded(world):
    chat = await world.start()
    for attempt in range(200):  # hang up on a first reading of the providers, until that catches it loading
        await world.api("POST", "/instance/dispose")
        await world.api("GET", "/path")
        async with world.opencode.client() as client:
            reading = {"url": "/config/providers", "params": {"directory": str(world.project)}}
            with suppress(httpx.TimeoutException):
                await client.get(**reading, timeout=httpx.Timeout(PATIENCE_S, read=0.0005 * (attempt % 5)))
            if (status := (await client.get(**reading)).status_code) == 499:
                break
    assert status == 499
    assert await chat.ask("hello", Say("Works.")) == "Works."
    assert any(tool.endswith("band_send_message") for tool in world.model.requests[-1].tools)


async def test_a_directory_at_503_shows_until_it_recovers_even_with_no_message_waiting(world):
    address = free_address()
    world.config["health"] = {"listen": address}
    chat = await world.start(proxy=True)

    async def report_when_readyz_is(status):
        async with asyncio.timeout(PATIENCE_S), httpx.AsyncClient(base_url=f"http://{address}", trust_env=False) as web:
            while (await web.get("/readyz")).status_code != status:  # noqa: ASYNC110 (another process)
                await asyncio.sleep(0.1)
            metrics = (await web.get("/metrics")).text
        [daemon] = await asyncio.to_thread(read_statuses, world.daemon.state_dir)
        is_named = f"stuck in {world.project}" in describe(daemon, 0)
        return daemon.opencode, is_named, 'link_up{agent="",link="opencode"} 1.0' in metrics

    await report_when_readyz_is(200)
    world.proxy.faults.fail("GET", "/mcp$", 503, times=None, body="")
    row = chat.say("hello")
    assert await report_when_readyz_is(503) == ("up", True, False)
    await chat.command("/stop")
    await chat.settled(row)
    world.proxy.faults.heal()
    assert await report_when_readyz_is(200) == ("up", False, True)
