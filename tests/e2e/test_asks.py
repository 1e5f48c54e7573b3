import pytest

from band_opencode.standins.model import Call, Calls, Say
from tests.support.guards import echo_last_result, question
from tests.support.world import bash


async def test_manual_asks_show_what_to_decide_and_take_answers(world):
    chat = await world.start()
    write = Call("write", {"filePath": str(world.project / "new.txt"), "content": "fresh line\n"})
    row = chat.say("work", write, bash("touch refused"), echo_last_result)
    assert "+fresh line" in (await chat.hears("Request 1")).text
    await world.until(lambda: chat.status(row) == "processed")
    assert await chat.command("/APPROVE") == "Approved request 1."
    assert "touch refused" in (await chat.hears("**Request 2")).text
    assert await chat.command("/decline 2 not on a Friday") == "Declined request 2."
    assert "not on a Friday" in (await chat.hears("Result:")).text
    assert sorted(path.name for path in world.project.iterdir()) == ["new.txt"]
    assert "No request is waiting" in await chat.command("approve")
    assert len(world.model.requests) == 3

    chat.say("choose", question("Which colour?", "red", "blue"), echo_last_result)
    assert "2. blue: about blue" in (await chat.hears("Which colour?")).text
    answer = chat.say("2")
    assert '"blue"' in (await chat.hears("Result:", after=answer)).text


async def test_rejecting_one_of_several_asks_still_gets_the_room_an_answer(world):
    chat = await world.start()
    chat.say("two at once", Calls(bash("touch a"), bash("touch b")), Say("I did neither."))
    await chat.hears("**Request 2")
    assert "number" in await chat.command("reject")
    assert await chat.command("reject 1") == "Declined request 1."
    await chat.hears("I did neither.")
    assert any("Request 2 is gone" in text for text in chat.texts())
    assert not list(world.project.iterdir())


@pytest.mark.both_runtimes
async def test_a_subagents_ask_comes_to_its_roots_room(world):
    chat = await world.start()
    prompt = world.model.script(bash("touch by-subagent"), Say("Subagent text."))
    chat.say("delegate", Call("task", {"description": "d", "subagent_type": "general", "prompt": prompt}), Say("Done."))
    assert "my subagent" in (await chat.hears("touch by-subagent")).text
    await chat.command("approve")
    await chat.hears("Token usage: input=400 output=40", "task")
    assert (world.project / "by-subagent").exists()


async def test_band_tools_are_never_gated_and_a_doom_loop_follows_the_mode(world):
    world.configure_project({"permission": {"band_*": "ask"}})
    chat = await world.start(approval_mode="auto_decline")
    look = Call("band_get_participants", {"chat_id": chat.id})
    assert "Olive" in await chat.ask("who is here", look, echo_last_result)

    def loop_until_told(request):
        return Say("I stopped looping.") if "declined" in request.user_text else Calls(look, look, look)

    assert await chat.ask("loop", loop_until_told) == "I stopped looping."
    assert [
        (e["what"].partition(":")[0], e["rule"]) for e in world.daemon.logged("audit") if e["decision"] == "reject"
    ] == [("doom_loop", "auto_decline")]
