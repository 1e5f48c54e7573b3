"""Today's daemon takes over the state of the released one."""

from band_opencode.standins.model import Say
from tests.support.released import released_daemon
from tests.support.world import bash


async def test_the_work_of_a_killed_released_daemon_is_carried_on_with_one_reply_each(world):
    running, asking, commanding = world.chat, world.add_chat(), world.add_chat()
    world.config["agents"]["coder"]["rooms"] = {running.id: {"approval_mode": "auto_accept"}}
    await world.prepare(proxy=True)
    slow_command = bash("echo ran >> running.log; until [ -e finish ]; do sleep 0.05; done")

    async with released_daemon(world):
        first = running.say("build", slow_command, Say("Built."))
        asked = asking.say("clean up", bash("echo ran >> asking.log"), Say("Cleaned."))
        await world.until(lambda: (world.project / "running.log").exists() and running.rows("tool_call"))
        await asking.settled(asked)
        queued = running.say("test", Say("Tested."), by=world.guest)
        await running.command("/queue")
        providers = world.proxy.faults.hold("GET", "/config/providers$")
        command = commanding.say("/Models smart")
        await world.until(lambda: providers.waiting)
    said_before = running.texts()
    providers.release()

    await world.start_again()
    assert await commanding.settled(command) == "processed"
    assert await asking.command("approve 1") == "Approved request 1."
    (world.project / "finish").touch()
    assert [await running.ended(first), await running.ended(queued), await asking.ended(asked)] == ["replied"] * 3
    assert await world.daemon.stop() == 0  # which sends whatever is still to be posted

    assert running.texts() == [*said_before, "Built.", "Tested."]
    assert asking.texts()[1:] == ["Approved request 1.", "Cleaned."]
    assert commanding.texts() == ["Model: auto\n- `scripted/smart` (variants: low, high)"]
    assert [running.status(first), running.status(queued), asking.status(asked)] == ["processed"] * 3
    assert [len(world.requests(row)) for row in (first, queued, asked)] == [2, 1, 2]
    assert [(world.project / name).read_text() for name in ("running.log", "asking.log")] == ["ran\n", "ran\n"]
    assert [event["name"] for event in running.tool_events("tool_call")] == ["bash"]
    assert not any(chat.rows("error") for chat in (running, asking, commanding))
