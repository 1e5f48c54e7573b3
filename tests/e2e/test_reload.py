"""A changed config reaches the real daemon."""

import asyncio
import socket

import httpx
import pytest

from band_opencode.cli import main
from band_opencode.sandbox.model import Gate, Say

SECRET = "a-secret-of-the-hook"


def command(world, name, *arguments):
    return asyncio.to_thread(main, [name, "--config", str(world.daemon.config_path), *arguments])


async def reload(world, capsys):
    world.daemon.write_config()
    return await command(world, "reload"), "".join(capsys.readouterr())


async def test_a_turn_outlasts_reloads_and_a_restart_and_a_removed_agents_turn_is_stopped(world, capsys):
    chat = await world.start(approval_mode="auto_accept")
    gate = Gate(Say("Done."))
    waiting = asyncio.create_task(command(world, "send", "--room", chat.id, "--wait", world.model.script(gate)))
    await world.until(lambda: gate.reached)

    other = world.add_chat(agent=world.add_agent("tester", mcp_server_name="team"), title="CI")
    (secret_file := world.folder / "ci.secret").write_text(SECRET)
    never = Gate(Say("Too late."))
    hook = {"room": "CI", "prompt": world.model.script(never), "secret_file": secret_file}
    world.config["agents"]["tester"]["webhooks"] = {"ci": hook}
    world.config["agents"]["coder"]["schedules"] = {"nightly": {"room": chat.id, "cron": "0 2 * * *", "prompt": "Go."}}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        world.config["webhooks"] = {"listen": (address := f"127.0.0.1:{taken.getsockname()[1]}")}
        code, said = await reload(world, capsys)
    assert (code, f"Nothing was changed. Cannot listen on {address}" in said) == (1, True)
    assert "nightly" not in await chat.command("/schedules")
    code, said = await reload(world, capsys)
    assert (code, "Updated agent coder.\nAdded agent tester." in said) == (0, True)
    assert "nightly" in await chat.command("/schedules")
    assert [line["agent"] for line in world.daemon.logged("listening")].count("coder") == 1

    async with httpx.AsyncClient(trust_env=False, headers={"Authorization": f"Bearer {SECRET}"}) as client:
        assert (await client.post(f"http://{address}/hooks/tester/ci", json={}, timeout=20)).status_code == 202
    await world.until(lambda: never.reached)
    assert len(await world.api("GET", "/session/status")) == 2
    del world.config["agents"]["tester"]
    world.config["agents"]["coder"]["capabilities"] = ["memory"]
    assert "Removed agent tester.\nRestarted agent coder." in (await reload(world, capsys))[1]
    await other.hears("out of service")
    assert list(await world.api("GET", "/session/status")) == chat.session_ids()[:1]

    await world.restart()
    gate.open()
    never.open()
    assert (await waiting, capsys.readouterr().out) == (0, "Done.\n")


async def test_other_agents_tools_are_hidden_once_a_reload_adds_them(world, capsys):
    chat = await world.start()
    await chat.ask("one", Say("One."))
    world.add_agent("tester", mcp_server_name="team")
    assert (await reload(world, capsys))[0] == 0
    await chat.ask("two", Say("Two."))
    session = await world.api("GET", f"/session/{chat.session_ids()[0]}")
    assert {"permission": "team_*", "pattern": "*", "action": "deny"} in session["permission"]


@pytest.mark.parametrize("runtime", ["acp"])
async def test_a_restarted_agents_acp_turn_gets_an_outcome_and_the_room_goes_on(world, capsys):
    chat = await world.start(approval_mode="auto_accept")
    gate = Gate(Say("Done."))
    row = chat.say("slow", gate)
    await world.until(lambda: gate.reached)
    world.config["agents"]["coder"]["capabilities"] = ["memory"]
    assert await reload(world, capsys) == (0, "Reloaded.\nRestarted agent coder.\n")
    gate.open()
    print(await chat.ended(row))
    assert await chat.ask("again", Say("Here.")) == "Here."
