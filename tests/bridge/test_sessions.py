"""Which rooms an agent follows, and how a room comes by its session."""

from band_opencode.standins.model import Gate, Say


async def test_a_room_from_bands_adapter_continues_and_another_gets_its_recent_history(world):
    adopted, chatty = world.chat, world.add_chat()
    await world.prepare()
    stale, latest = world.opencode.create_session(), world.opencode.create_session()
    world.band.add_event(adopted.room, world.agent, "task", "created", {"opencode_session_id": stale.id})
    for number in range(250):
        world.band.add_event(adopted.room, world.agent, "thought", "filler")
        world.band.say(chatty.room, world.agent, f"earlier-{number}.", [world.owner])
    world.band.add_event(adopted.room, world.agent, "task", "created", {"opencode_session_id": latest.id})
    await world.start_again()

    rows = [adopted.say("go on", Say("Hi.")), chatty.say("first", Say("Hi.")), chatty.say("second", Say("Hi."))]
    await adopted.settled(rows[0])
    await chatty.settled(rows[2])
    (resumed,), (seeded,), (later,) = (world.requests(row) for row in rows)
    assert resumed.session_id == latest.id
    assert "earlier-249." in seeded.user_text
    assert "earlier-100." not in seeded.user_text
    assert "second" not in seeded.user_text
    assert "earlier" not in later.user_text


async def test_agents_join_all_their_rooms_and_follow_them_as_they_come_and_go(world):
    last = [world.add_chat() for _ in range(130)][-1]
    sibling = world.add_chat(agent=world.add_agent("reviewer"))
    backlog = [last.say("one", Say("One.")), last.say("two", Say("Two."))]
    await world.start()
    await last.settled(backlog[1])
    assert last.texts() == ["One.", "Two."]
    assert await sibling.ask("hello", Say("Reviewing.")) == "Reviewing."

    added = world.add_chat()
    gate = Gate(Say("Never."))
    row = added.say("in a new room", gate)
    await world.until(lambda: gate.reached)
    world.band.leave(added.room, world.agent)
    assert await added.ended(row) == "held"
    assert world.opencode.busy_sessions == []
    await world.until(lambda: not world.band.listening(world.agent, added.room))
    assert added.texts() == added.texts("error") == []
