"""The config or the room's mode changes in the middle of a turn."""

from band_opencode.standins.model import Gate, Say
from tests.support.world import bash


def lines(path):
    return path.read_text().split() if path.exists() else []


async def test_a_running_turn_restarted_as_manual_asks_before_its_next_command(world):
    chat, gate, log = await world.start(approval_mode="auto_accept"), Gate(), world.project / "log"
    row = chat.say("work", bash("echo first >> log"), gate, bash("echo second >> log"), Say("Both ran."))
    await world.until(lambda: gate.reached)

    world.config["defaults"]["approval_mode"] = "manual"
    await world.restart()
    await chat.hears("Approvals are now `manual`")
    await world.until(lambda: gate.reached == 2)
    gate.open()
    assert "echo second" in (await chat.hears("Request 1")).text
    assert lines(log) == ["first"]

    await chat.command("approve 1")
    await chat.hears("Both ran.")
    assert await chat.ask("next", Say("Next.")) == "Next."
    assert (lines(log), chat.texts().count("Both ran."), chat.texts("error")) == (["first", "second"], 1, [])
    assert chat.status(row) == "processed"


async def test_a_turn_ends_on_the_runtime_where_it_began_and_the_next_one_moves(world):
    chat = await world.start(approval_mode="auto_accept", own_opencode=True)  # whose sessions acp can see too
    log = world.project / "log"
    row = chat.say("work", bash("echo ran >> log; until [ -e go ]; do sleep 0.05; done"), Say("Ran."))
    await world.until(lambda: lines(log))

    world.config["defaults"]["runtime"] = "acp"
    await world.restart()
    (world.project / "go").touch()
    assert (await chat.settled(row), chat.texts(), lines(log)) == ("processed", ["Ran."], ["ran"])
    assert (len(world.requests(row)), world.daemon.logged("opencode acp started")) == (2, [])

    assert await chat.ask("next", Say("Next.")) == "Next."
    assert (len(world.daemon.logged("opencode acp started")), lines(log)) == (1, ["ran"])


async def test_a_plan_turn_stays_in_plan_after_an_interruption(world):
    async def modes_of_prompts():
        messages = await world.api("GET", f"/session/{chat.session_ids()[0]}/message")
        return [message["info"]["agent"] for message in messages if message["info"]["role"] == "user"]

    chat, gate = await world.start(agent="plan"), Gate()
    row = chat.say("think", gate, Say("A plan."))
    await world.until(lambda: gate.reached)
    assert "`build`" in await chat.command("/mode build")

    await world.api("POST", "/instance/dispose")
    await world.until(lambda: gate.reached == 2)
    gate.open()
    assert await chat.ended(row) == "replied"
    assert await chat.ask("do it", Say("Built.")) == "Built."
    assert await modes_of_prompts() == ["plan", "plan", "build"]
