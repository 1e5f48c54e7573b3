import pytest

from band_opencode.sandbox.model import Call, Say
from tests.support.world import bash

pytestmark = pytest.mark.both_runtimes


async def test_a_message_gets_the_models_final_text(world):
    chat = await world.start()
    row = chat.say("hello", Say("Hi there.", reasoning="private musing"))
    assert await chat.settled(row) == "processed"
    assert [(r.text, r.mentions) for r in chat.rows("text")] == [("Hi there.", [world.owner.id])]


async def test_an_approval_and_a_tool_reply(world):
    chat = await world.start()
    send = Call("band_send_message", {"chat_id": chat.id, "content": "Made it.", "mentions": ["olive"]})
    row = chat.say("make a file", bash("echo hi > made.txt"), send, Say("unposted"))
    await chat.hears("Request 1")
    assert await chat.command("approve") == "Approved request 1."
    assert await chat.ended(row) == "replied"
    assert (world.project / "made.txt").read_text() == "hi\n"
    assert chat.texts()[-1] == "Made it."
    print(await chat.command("/status"), await chat.command("/help"), await chat.command("/models"))
