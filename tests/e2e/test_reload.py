"""A changed config reaches the real daemon."""

import asyncio
import socket

import httpx
import pytest

from band_opencode.cli import main
from band_opencode.net.ports import ReservedPort
from band_opencode.standins.model import Gate, Say

SECRET = "a-secret-of-the-hook"


def command(world, name, *arguments):
    return asyncio.to_thread(main, [name, "--config", str(world.daemon.config_path), *arguments])


async def reload(world, capsys):
    world.daemon.write_config()
    return await command(world, "reload"), "".join(capsys.readouterr())


async def test_a_turn_outlasts_reloads_and_a_restart_and_its_agents_removal(world, capsys):
    chat = await world.start(approval_mode="auto_accept")
    gate = Gate(Say("Done."))
    waiting = asyncio.create_task(command(world, "send", "--room", chat.id, "--wait", world.model.script(gate)))
    await world.until(lambda: gate.reached)

    other = world.add_chat(agent=world.add_agent("tester", mcp_server_name="team"), title="CI")
    (secret_file := world.folder / "ci.secret").write_text(SECRET)
    last = Gate(Say("My last."))
    hook = {"room": "CI", "prompt": world.model.script(last), "secret_file": secret_file}
    world.config["agents"]["tester"]["webhooks"] = {"ci": hook}
    world.config["agents"]["coder"]["schedules"] = {"nightly": {"room": chat.id, "cron": "0 2 * * *", "prompt": "Go."}}
    port = ReservedPort()
    world.config["webhooks"] = {"listen": (address := port.address)}
    with socket.create_server(("127.0.0.1", port.number)):
        code, said = await reload(world, capsys)
    assert (code, f"Nothing was changed. Cannot listen on {address}" in said) == (1, True)
    assert "nightly" not in await chat.command("/schedules")
    code, said = await reload(world, capsys)
    assert (code, "Updated agent coder.\nAdded agent tester." in said) == (0, True)
    assert "nightly" in await chat.command("/schedules")
    assert [line["agent"] for line in world.daemon.logged("listening")].count("coder") == 1

    async with httpx.AsyncClient(trust_env=False, headers={"Authorization": f"Bearer {SECRET}"}) as client:
        assert (await client.post(f"http://{address}/hooks/tester/ci", json={}, timeout=20)).status_code == 202
    await world.until(lambda: last.reached)
    assert len(await world.api("GET", "/session/status")) == 2
    queued = other.say("next", Say("Back again."))
    tester = world.config["agents"].pop("tester")
    world.config["agents"]["coder"]["capabilities"] = ["memory"]
    assert "tester will be removed once" in (said := (await reload(world, capsys))[1])
    assert "Restarted agent coder." in said
    await other.hears("out of service")
    assert await command(world, "send", "--room", "CI", "More.") == 1
    assert "only finishing its turns" in capsys.readouterr().err
    last.open()
    await other.hears("My last.")
    await world.until(lambda: world.daemon.logged("an agent has finished its turns"))
    assert world.daemon.logged("an agent has finished its turns")[0]["changes"] == ["Removed agent tester."]
    assert world.requests(queued) == []
    world.config["agents"]["tester"] = tester
    assert await reload(world, capsys) == (0, "Reloaded.\nAdded agent tester.\n")
    await other.hears("Back again.")

    await world.restart()
    gate.open()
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
async def test_a_change_that_would_cut_off_an_acp_turn_is_refused_until_it_ends(world, capsys):
    chat = await world.start(approval_mode="auto_accept")
    gate = Gate(Say("Done."))
    row = chat.say("slow", gate)
    await world.until(lambda: gate.reached)
    world.config["agents"]["coder"]["capabilities"] = ["memory"]
    code, said = await reload(world, capsys)
    assert (code, "Nothing was changed" in said, "would interrupt its turn" in said) == (1, True, True)
    coder = world.config["agents"].pop("coder")
    world.config["agents"]["renamed"] = coder
    assert "would interrupt its turn" in (await reload(world, capsys))[1]

    world.config["agents"].clear()
    world.add_agent("tester")
    assert "coder will be removed" in (await reload(world, capsys))[1]
    queued = chat.say("next", Say("Still here."))
    world.config["agents"]["coder"] = {key: value for key, value in coder.items() if key != "capabilities"}
    assert await reload(world, capsys) == (0, "Reloaded.\nKept agent coder.\n")
    gate.open()
    assert [await chat.ended(row), await chat.ended(queued)] == ["replied", "replied"]
    assert len(world.requests(row)) == 1
