"""Work in a room's session that the bridge did not start, with the real OpenCode."""

import pytest

from band_opencode.standins.model import Call, Gate, Say
from tests.support.world import bash


async def prompt(world, *steps, route="prompt_async"):
    parts = [{"type": "text", "text": f"tidy up {world.model.script(*steps)}"}]
    await world.api("POST", f"/session/{world.chat.session_ids()[0]}/{route}", {"parts": parts})


def announcements(chat):
    return [text for text in chat.texts("thought") if text.endswith(", from OpenCode.")]


async def test_a_persons_prompts_are_followed_across_restarts(world):
    chat = await world.start()
    gate = Gate(Say("Ours."))
    row = chat.say("hello", gate)
    await world.until(lambda: gate.reached)
    await prompt(world, bash("touch theirs"), Say("Theirs."))  # it runs straight after our answer, with no idle
    gate.open()
    await chat.hears("touch theirs")
    assert (await chat.ended(row), chat.texts()[0]) == ("replied", "Ours.")
    chat.say("approve")
    assert (await chat.hears("Theirs.")).mentions == [world.owner.id]
    await chat.hears("input=200 output=20", "task")

    await world.restart()
    await prompt(world, Say("While idle."))
    await chat.hears("While idle.")
    await world.until(lambda: len(world.daemon.logged("turn ended")) == 3)

    await world.daemon.stop()
    await prompt(world, bash("touch never"), Say("Never."))
    while not await world.api("GET", "/permission"):
        pass
    await world.start_again()
    await chat.hears("touch never")
    await chat.command("/stop")
    await world.until(lambda: len(world.daemon.logged("turn ended")) == 4)
    assert await world.api("GET", "/session/status") == {}

    await world.daemon.stop()
    await prompt(world, Say("While away."), route="message")
    await world.start_again()
    await chat.hears("While away.")
    await chat.ask("again", Say("Ours again."))
    assert [text for text in chat.texts() if "in line" not in text][-2:] == ["While away.", "Ours again."]
    assert len(announcements(chat)) == 4


@pytest.mark.both_versions
async def test_work_done_while_the_bridge_was_down_is_posted_at_its_start_and_other_sessions_are_not_read(world):
    world.make_repository()
    untouched = world.add_chat()
    chat = await world.start(proxy=True, isolation="worktree")
    for room in (untouched, chat):
        await room.ended(room.say("hello", Say("Ours.")))
    await world.until(lambda: chat.session_ids() and untouched.session_ids())
    await world.daemon.stop()
    if world.is_on_version_2:
        session = f"session/{chat.session_ids()[0]}"
        await world.api("POST", f"/api/{session}/prompt", {"text": world.model.script(Say("While away."))})
        await world.api("POST", f"/api/experimental/{session}/wait")
    else:
        await prompt(world, Say("While away."), route="message")

    world.proxy.faults.requests.clear()
    await world.start_again()
    await chat.hears("While away.")
    paths = [request.path for request in world.proxy.faults.requests]
    assert [path for path in paths if untouched.session_ids()[0] in path] == []
    assert sum(path.endswith("/session") for path in paths) == 1


@pytest.mark.parametrize("runtime", ["acp"])
async def test_a_background_subagents_result_is_followed_and_can_be_stopped(world):
    await world.prepare(approval_mode="auto_accept")
    world.daemon.environment["OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS"] = "1"
    await world.start_again()
    chat = world.chat

    async def in_the_background(*afterwards):
        gate = Gate(Say(f"Found it. {world.model.script(*afterwards)}"))
        task = {"description": "d", "subagent_type": "general", "prompt": world.model.script(gate), "background": True}
        row = chat.say("look into it", Call("task", task), Say("Started."))
        assert await chat.ended(row) == "replied"
        gate.open()

    await in_the_background(Say("The subagent is back."))
    await chat.hears("The subagent is back.")

    await in_the_background(bash("touch began; sleep 600"))
    await world.until(lambda: (world.project / "began").exists() and len(announcements(chat)) == 2)
    await chat.command("/stop")
    assert await chat.ask("next", Say("Next.")) == "Next."
