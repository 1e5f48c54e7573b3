"""OpenCode is down, cuts a turn or loses a prompt."""

from band_opencode.standins.model import Gate, Say


async def test_messages_wait_in_order_while_opencode_is_down(world):
    chat = await world.start()
    world.opencode.is_down = True
    chat.say("one", Say("One."))
    last = chat.say("two", Say("Two."))
    notice = await chat.hears("I cannot reach OpenCode")
    assert [room.state for room in world.daemon.status().busy_rooms] == ["opencode down"]
    world.opencode.is_down = False
    assert (await chat.settled(last), chat.texts()) == ("processed", [notice.text, "One.", "Two."])


async def test_a_cut_turn_is_continued_with_a_notice(world):
    chat, gate = await world.start(), Gate(Say("Carried on."))
    row = chat.say("go", gate)
    await world.until(lambda: gate.reached)
    await world.opencode.interrupt()
    gate.open()
    assert await chat.settled(row) == "processed"
    notice, reply = chat.texts()
    assert ("was cut off" in notice, reply) == (True, "Carried on.")


async def test_a_lost_prompt_is_sent_again(world):
    chat = await world.start()
    world.opencode.prompts_to_lose = 1
    assert await chat.ask("go", Say("Ran.")) == "Ran."
    assert (world.opencode.prompts_to_lose, len(world.model.requests), chat.texts()) == (0, 1, ["Ran."])
