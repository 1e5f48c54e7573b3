from band_opencode.standins.model import Call, Fail, Gate, Say
from tests.support.world import bash

TODOS = [
    {"content": "Read", "status": "completed", "priority": "high"},
    {"content": "Fix", "status": "in_progress", "priority": "high"},
    {"content": "Test", "status": "pending", "priority": "low"},
]


async def test_each_level_adds_to_the_one_before(world):
    chats = {level: world.add_chat() for level in ("quiet", "tools", "verbose")}
    world.config["agents"]["coder"]["rooms"] = {chat.id: {"narration": level} for level, chat in chats.items()}
    await world.start()
    for chat in chats.values():
        chat.say("work", Call("todowrite", {"todos": TODOS}), bash("echo hi"), Say("Done.", reasoning="Hmm, yes."))
    for chat in chats.values():
        await chat.hears("Request 1")
        await chat.command("approve")
        await chat.hears("Done.")
        assert await chat.settled(chat.say("go wrong", Fail(400, "No such thing"))) == "failed"
        await chat.hears("No such thing", "error")

    quiet, tools, verbose = chats.values()
    await verbose.hears("Hmm, yes.", "thought")
    assert verbose.texts("thought") == ["To do:\n✓ Read\n▸ Fix\n· Test", "Hmm, yes."]
    for chat in (tools, verbose):
        await chat.hears('"hi\\n"', "tool_result")
        for type in ("tool_call", "tool_result"):
            assert [event["name"] for event in chat.tool_events(type)] == ["todowrite", "bash"]
    assert quiet.rows("tool_call") + quiet.rows("tool_result") + quiet.rows("thought") + tools.rows("thought") == []


async def test_someone_behind_a_long_turn_is_told_once_even_in_a_quiet_room(world, monkeypatch):
    monkeypatch.setattr("band_opencode.core.turn.queue.WAIT_NOTICE_AFTER_S", 0.3)
    chat = await world.start(narration="quiet")
    gate = Gate(Say("First."))
    chat.say("the long job", gate)
    waiting = [chat.say("mine", Say("Second."), by=world.guest), chat.say("and this", Say("Third."), by=world.guest)]
    notice = await chat.hears("Your message is number 1 in line. I am still working on @olive's \"the long job")
    assert notice.mentions == [world.guest.id]
    gate.open()
    await chat.settled(waiting[-1])
    assert chat.texts() == [notice.text, "First.", "Second.", "Third."]


async def test_a_reply_follows_the_calls_that_band_takes_in_time(world, monkeypatch):
    monkeypatch.setattr("band_opencode.bridge.outbox.MAX_WAIT_BEHIND_NARRATION_S", 60)
    chat = await world.start(approval_mode="auto_accept")
    world.band.faults.latency_s = 0.05
    await chat.ask("work", bash("echo hi"), Say("Done."))
    shown = [row.type for row in chat.room.rows if row.type in ("tool_call", "tool_result") or row.text == "Done."]
    assert shown == ["tool_call", "tool_result", "text"]


async def test_an_ask_and_a_reply_overtake_narration_that_band_is_slow_to_take(world):
    chat = await world.start()
    await chat.ask("hello", Say("Hello."))  # the session's announcement is an event too, and must not be held
    hold = world.band.faults.hold("POST", "/events$")
    chat.say("work", Call("todowrite", {"todos": TODOS}), bash("echo hi"), Say("Done."))
    await chat.hears("Request 1")
    await chat.command("approve")
    await chat.hears("Done.")
    assert chat.rows("tool_call") == []

    hold.release()
    await chat.hears('"hi\\n"', "tool_result")
    assert [event["name"] for event in chat.tool_events("tool_call")] == ["todowrite", "bash"]


async def test_a_429_in_one_room_slows_narration_in_all_and_replies_go_first(world):
    other, faults = world.add_chat(), world.band.faults
    chat = await world.start(approval_mode="auto_accept")
    for each in (chat, other):
        await each.ask("hello", Say("Hello."))
        await each.hears("Token usage", "task")
    faults.fail("POST", f"{chat.id}/events$", 429)
    row = chat.say("work", Call("todowrite", {"todos": TODOS}), Say("Done."))
    await chat.hears("Done.")
    assert chat.rows("tool_call") == []
    await other.ask("work", bash("true"), bash("true"), Say("Done too."))

    await other.hears("2 tool calls (2 `bash`)", "thought")
    await chat.hears("Token usage", "task", after=row)
    assert (len(chat.rows("tool_result")), other.rows("tool_call")) == (1, [])
    times = [request.at for request in faults.requests if request.path.endswith("/events") and request.at > row.at]
    assert len(times) >= 5
    assert times[-1] - times[0] >= 0.2 * (len(times) - 1)
