"""OpenCode as the daemon's own child: under the acp runtime, and under `run --serve`."""

import sqlite3
from contextlib import closing

import httpx
import psutil
import pytest

from band_opencode.standins.model import Gate, Say
from tests.support.scripted_acp import ScriptedAcp
from tests.support.world import bash


@pytest.fixture
def runtime():
    return "acp"


def descendants(world):
    return psutil.Process(world.daemon.pid).children(recursive=True)


def opencode(world, command="acp"):
    """Not one of its children, which have its name until they become git or a shell."""
    reapers = psutil.Process(world.daemon.pid).children()
    started = [child for reaper in reapers for child in reaper.children() if child.name().startswith("opencode")]
    (process,) = [child for child in started if command in child.cmdline()]
    return process


async def running_a_command(world, chat, *later_steps):
    """Returns the message, and every process under the daemon once its command is running."""
    row = chat.say("work", bash("echo ran >> count; sleep 600"), *later_steps)
    await world.until(lambda: any(process.name() == "sleep" for process in descendants(world)))
    return row, descendants(world)


async def all_gone(world, processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    await world.until(lambda: not any(map(is_alive, processes)))


async def test_a_private_process_is_waited_for_and_its_death_costs_no_turn(world):
    other, rules = world.add_chat(), world.folder / "rules.md"
    rules.write_text("The operator's own rule.")
    world.config["acp"] = {"max_processes": 1}
    await world.prepare(approval_mode="auto_accept", opencode_config={"instructions": [str(rules)]})
    world.daemon.environment |= {"BAND_API_KEY": world.agent.api_key, "OPERATORS": "kept"}
    del world.config["agents"]["coder"]["api_key"]
    await world.start_again()
    assert descendants(world) == []

    cut, processes = await running_a_command(world, world.chat, Say("Carried on."))
    process = opencode(world)
    assert (process.environ()["OPERATORS"], "BAND_API_KEY" in process.environ()) == ("kept", False)
    (address,) = [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
    async with httpx.AsyncClient(trust_env=False) as client:
        assert (address.ip, (await client.get(f"http://127.0.0.1:{address.port}/session")).status_code) == (
            "127.0.0.1",
            401,
        )
    waiting = other.say("me too", Say("Your turn."))
    await other.hears("`max_processes` is 1")

    process.kill()
    await all_gone(world, processes)
    assert (await other.settled(waiting), await world.chat.settled(cut)) == ("processed", "processed")
    notice, reply = world.chat.texts()[-2:]
    assert ("cut off" in notice, reply, len(set(world.chat.session_ids()))) == (True, "Carried on.", 1)
    assert (world.project / "count").read_text() == "ran\n"
    for request in world.requests(cut):
        assert "The operator's own rule." in request.system
        assert (world.chat.id in request.system, other.id in request.system) == (True, False)

    _, processes = await running_a_command(world, world.chat)
    assert await world.daemon.stop() == 0
    assert not any(process.is_running() for process in processes)


async def test_tools_come_by_the_descriptor_alone_and_auto_picks_the_model_that_serve_would(world):
    world.configure_project({"agent": {"plan": {"model": "scripted/smart"}}})
    (world.project / "AGENTS.md").write_text("Project rule: be brief.")
    chat = world.add_chat(title="Night shift")
    await world.start(custom_section="Operator rule: be kind.")
    assert await chat.ask("one", Say("One.")) == "One."
    assert "Operator rule: be kind." in world.model.requests[-1].system
    assert str(world.model.requests[-1].messages).count("Project rule: be brief.") == 1
    assert any(tool.endswith("send_message") for tool in world.model.requests[-1].tools)
    assert not world.daemon.logged("band tools registered over http")

    await chat.command("/model scripted/smart")
    await chat.command("/model auto")
    await chat.ask("two", Say("Two."))
    assert world.model.requests[-1].model == "basic"

    await chat.command("/mode plan")
    await chat.ask("three", Say("Three."))
    assert world.model.requests[-1].model == "smart"

    await world.daemon.stop()
    (path,) = (world.folder / "home").rglob("opencode*.db")
    with closing(sqlite3.connect(path)) as db:
        (title,) = db.execute("SELECT title FROM session WHERE id = ?", chat.session_ids()).fetchone()
    assert title.endswith("/ Night shift")


async def test_an_agent_that_cannot_resume_ignores_cancels_and_sends_partial_options(world):
    await world.prepare()
    chat, agent = world.chat, ScriptedAcp(world.folder, world.daemon.environment)
    agent.behave("no_resume", "deaf_to_cancel", "no_variants", "refuses_plan")
    await world.start_again()

    gate = Gate()
    row = chat.say("first", bash("touch approved"), gate)
    await chat.hears("Request 1")
    await chat.command("approve 1")
    await world.until(lambda: gate.reached)
    assert (world.project / "approved").exists()
    assert {"outcome": {"outcome": "selected", "optionId": "id-once"}} in [m.get("result") for m in agent.received()]
    assert agent.methods() == ["initialize", "new", "prompt"]
    (server,) = agent.calls("session/new")[0]["mcpServers"]
    assert [sorted(header) for header in server["headers"]] == [["name", "value"]]

    assert "It stays `auto`" in await chat.command("/mode plan")
    assert "`/models` restarts it" in await chat.command("/model scripted/smart")
    assert "Wait for this turn" in await chat.command("/models")
    processes = descendants(world)
    await chat.command("/stop")
    assert await chat.ended(row) == "cancelled"
    await all_gone(world, processes)

    before = len(chat.rows("tool_call"))
    assert await chat.ask("second", Say("Loaded.")) == "Loaded."
    assert ("first" in str(world.model.requests[-1].messages), len(chat.rows("tool_call"))) == (True, before)
    assert "`/models` restarts it" in await chat.command("/model scripted/smart")
    assert "low, high" in await chat.command("/models")
    assert [call["sessionId"] for call in agent.calls("session/load")] == chat.session_ids() * 2
    assert (agent.methods().count("initialize"), agent.methods().count("new")) == (3, 1)


async def test_a_room_moves_from_acp_to_a_private_server_that_is_restarted_and_leaves_nothing(world):
    chat = await world.start(approval_mode="auto_accept")
    cut, processes = await running_a_command(world, chat, Say("Carried on."))
    await world.daemon.kill()
    await all_gone(world, processes)

    world.config["defaults"]["runtime"] = "serve"
    await world.start_again("--serve")
    assert (await chat.settled(cut), chat.texts()[-1]) == ("processed", "Carried on.")
    assert ((world.project / "count").read_text(), len(chat.session_ids())) == ("ran\n", 1)

    opencode(world, "serve").kill()  # the cut turn was finished on acp, where it began
    _, processes = await running_a_command(world, chat)
    assert len(world.daemon.logged("opencode serve exited; starting it again")) == 1
    await world.daemon.kill()
    await all_gone(world, processes)


async def test_a_missing_opencode_is_one_clear_line(world):
    await world.prepare()
    world.daemon.environment["PATH"] = str(world.project)
    await world.start_again()
    assert await world.chat.settled(world.chat.say("hello")) == "failed"
    assert ("npm install -g opencode-ai" in world.chat.texts("error")[0], world.chat.session_ids()) == (True, [])
    await world.daemon.stop()

    world.config["defaults"]["runtime"] = "serve"
    world.daemon.lines.clear()
    await world.daemon.start("--serve")
    assert await world.daemon.wait() != 0
    (line,) = world.daemon.lines
    assert line.startswith("band-opencode: `opencode` is not on PATH. Install it with")
