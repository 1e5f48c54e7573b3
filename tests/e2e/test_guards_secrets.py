"""Where keys and passwords may go, and which traffic may take a proxy."""

import stat

import psutil
import pytest

from band_opencode.standins.model import Call, Say
from band_opencode.standins.proxy import FaultProxy
from tests.support.guards import send
from tests.support.world import bash

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


@pytest.mark.both_runtimes
async def test_secrets_reach_no_room_and_no_log(world):
    key, provider_key, token = world.agent.api_key, "scripted-api-key", "token-of-some-service"
    await world.prepare(narration="verbose")
    world.daemon.environment["SERVICE_TOKEN"] = token
    await world.start_again()
    chat, secrets = world.chat, [key, provider_key, token, *([world.opencode.password] if world.opencode else [])]
    leak = " ".join(secrets)
    (world.project / "keys.txt").write_text(leak)

    row = chat.say(
        "work",
        Call("read", {"filePath": str(world.project / "keys.txt")}),
        bash(f"echo {'.' * 35} {leak}"),  # a summary cuts this in the middle of the key
        send(chat.id, f"By tool: {leak}", "olive"),
    )
    await chat.hears("**Request 1")
    await chat.command("/approvals")
    await chat.command("approve")
    await chat.ended(row)
    await chat.ask("again", Say(f"By reply: {leak}", reasoning=f"By thought: {leak}"))

    posted = "\n".join(f"{row.text} {row.metadata}" for row in chat.room.rows)
    for way in ("By tool", "By reply", "By thought"):
        assert f"{way}: [secret] [secret] [secret]" in posted
    urls = "\n".join(f"{request.path}?{request.query}" for request in world.band.faults.requests)
    for secret in secrets:
        assert secret[:14] not in "\n".join([posted, urls, *world.daemon.lines])
    state_files = [path for path in world.daemon.state_dir.rglob("*") if path.is_file()]
    assert state_files
    assert [path for path in state_files if stat.S_IMODE(path.stat().st_mode) != 0o600] == []


async def test_a_private_server_gets_no_band_key_and_loopback_takes_no_proxy(world):
    key = world.agent.api_key
    world.config["agents"]["coder"] = {"api_key_env": "CODERS_KEY"}
    await world.prepare(approval_mode="auto_accept")
    del world.config["opencode"]
    async with FaultProxy(world.band.rest_url) as proxy:
        proxy.faults.fail("*", "", 502, times=None)
        environment = {"CODERS_KEY": key, "A_COPY": f"Bearer {key}", "HARMLESS": "kept"}
        world.daemon.environment |= environment | dict.fromkeys(PROXY_VARIABLES, proxy.url)
        await world.start_again("--serve")
        (server,) = psutil.Process(world.daemon.pid).children()
        assert key not in str(server.environ())

        chat = world.chat
        assert await chat.ask("look", bash("env > env.txt"), send(chat.id, "Looked.", "olive")) == "Looked."
        assert proxy.faults.request_count == 0
    shell_environment = (world.project / "env.txt").read_text()
    assert "HARMLESS=kept" in shell_environment
    assert key not in shell_environment
