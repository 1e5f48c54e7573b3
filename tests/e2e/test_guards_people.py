"""Who may approve, prompt and answer, how far a grant reaches, and what stops a runaway."""

from band_opencode.standins.model import Gate, Say
from tests.support.guards import audited, files, first_words, report, task
from tests.support.world import bash


async def test_only_the_owner_and_named_approvers_approve(world):
    lookalike, deputy = world.band.add_user("olive", "not-olive"), world.band.add_agent("Deputy", world.owner)
    chat = world.add_chat(world.owner, world.guest, world.peer, lookalike)
    deputised, unattended = world.add_chat(world.guest, deputy), world.add_chat(world.guest, world.peer)
    world.config["agents"]["coder"]["rooms"] = {unattended.id: {"allowed_senders": ["gus"]}}
    await world.start(approvers=[deputy.handle])

    row = chat.say("work", bash("touch approved"), Say("Done."), by=world.peer)
    assert (await chat.hears("**Request 1")).mentions == [world.owner.id]
    for outsider in (world.peer, world.guest, lookalike):
        assert "stays open" in await chat.command("approve 1", by=outsider)
    assert files(world) == []
    assert await chat.command("approve 1 and mind the gap") == "Approved request 1."
    await chat.hears("Done.")
    assert "and mind the gap" in world.requests(row)[-1].user_text
    await audited(world, who=world.peer.id, room=chat.id, decision="refused", rule="not_an_approver")
    await audited(world, who=world.owner.id, room=chat.id, what="bash: touch approved", rule="approver")

    deputised.say("work", bash("touch deputised"), Say("Done."), by=world.guest)
    assert (await deputised.hears("**Request 1")).mentions == [deputy.id]
    assert await deputised.command("approve", by=deputy) == "Approved request 1."
    await deputised.hears("Done.")

    row = unattended.say("work", bash("touch unattended"), report, by=world.guest)
    assert "nobody here may approve" in await first_words(unattended, row)
    assert "Nobody in the room may approve" in (await unattended.hears("Results:")).text
    assert files(world) == ["approved", "deputised"]


async def test_always_stays_in_its_room_and_covers_only_what_it_names(world):
    other_room, other_agents_room = world.add_chat(), world.add_chat(agent=world.add_agent("tester"))
    chat = await world.start()
    row = chat.say("work", bash("touch first"), Say("Done."))
    await chat.hears("**Request 1")
    assert "`touch *` in this room" in await chat.command("always")
    await chat.ended(row)

    for elsewhere in (other_room, other_agents_room):
        row = elsewhere.say("work", bash("touch elsewhere"))
        assert "**Request 1" in await first_words(elsewhere, row)
        await elsewhere.command("/stop")

    await world.restart()
    beyond = ["touch a && mkdir b", "touch a && touch b > c", "touch $(mkdir b)", "export PATH=.; touch a"]
    chat.say("more", bash("touch second && touch third 2>&1"), *map(bash, beyond), Say("Done again."))
    for number, command in enumerate(beyond, 2):
        assert f"\n{command}\n" in (await chat.hears(f"**Request {number}")).text
        await chat.command(f"reject {number}")
    await chat.hears("Done again.")
    assert files(world) == ["first", "second", "third"]

    assert "1. bash `touch *`" in await chat.command("/approvals")
    await chat.command("/approvals revoke 1")
    assert "**Request 6" in await first_words(chat, chat.say("again", bash("touch revoked")))


async def test_the_budget_counts_subagents_stops_the_turn_and_survives_a_restart(world):
    other_room = world.add_chat()
    world.model.usage = (10_000, 0)  # a cent for each step
    chat = await world.start(daily_budget_usd=0.025, approval_mode="auto_accept")
    row = chat.say("work", task(world, bash("true"), Say("Found it.")), Gate(bash("touch over-budget")))
    assert "resets at 00:00 UTC" in (await chat.hears("I stopped this turn", "error")).text
    assert await chat.ended(row) == "failed"

    await world.restart()
    waiting = other_room.say("more", Say("Spent more."))
    assert "budget of $0.0250 is spent" in await first_words(other_room, waiting)
    assert "over budget" in await other_room.command("/status")
    assert other_room.status(waiting) not in ("processed", "failed")
    assert not world.requests(waiting)


async def test_a_stranger_is_not_heard_and_chatter_between_agents_is_paused(world):
    chat = await world.start(allowed_senders=["olive", world.peer.handle], max_agent_turns=1)
    await chat.settled(chat.say("uninvited words", by=world.guest))
    await chat.hears("I don't take requests from you here")

    assert await chat.ask("thanks", Say("Thank you."), by=world.peer) == "Thank you."
    waiting = chat.say("thanks", Say("At last."), by=world.peer)
    assert "messages now wait" in await first_words(chat, waiting)
    assert not world.requests(waiting)
    await chat.command("/continue")
    await chat.hears("At last.")
    assert not any("uninvited words" in str(request.messages) for request in world.model.requests)
