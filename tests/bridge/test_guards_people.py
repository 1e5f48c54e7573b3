"""Who may prompt and answer, and what stops a loop between agents."""

from band_opencode.standins.model import Call, Say
from tests.support.guards import report
from tests.support.world import bash


async def test_strangers_do_not_prompt_and_bystanders_do_not_answer_questions(world):
    bystander = world.band.add_user("Bea", "bea")
    chat = world.add_chat(world.owner, world.guest, world.peer, bystander)
    await world.start(allowed_senders=["gus", "@bea"])
    await chat.settled(chat.say("uninvited words", by=world.peer))
    assert (await chat.hears("don't take requests from gus/peer")).mentions == [world.owner.id]

    question = Call("question", {"questions": [{"question": "Which colour?", "header": "Pick", "options": []}]})
    chat.say("choose", question, report, by=world.guest)
    assert (await chat.hears("Which colour?")).mentions == [world.guest.id]
    aside = chat.say("purple", Say("That was work."), by=bystander)
    chat.say("green", by=world.guest)
    assert '"green"' in (await chat.hears("Results:")).text
    assert await chat.ended(aside) == "replied"
    assert not any("uninvited words" in str(request.messages) for request in world.model.requests)


async def test_the_loop_guard_pauses_chatter_but_not_work(world):
    chat = await world.start(max_agent_turns=2, approval_mode="auto_accept")
    for _ in range(3):
        assert await chat.ask("build", bash("true"), Say("Built."), by=world.peer) == "Built."
    assert await chat.ask("thanks", Say("Thank you."), by=world.peer) == "Thank you."
    await chat.ask("thanks", Call("band_get_participants", {"chat_id": chat.id}), Say("No, you."), by=world.peer)

    waiting = chat.say("thanks", Say("At last."), by=world.peer)
    notice = await chat.hears("", after=waiting)
    assert "messages now wait" in notice.text
    assert notice.mentions == [world.owner.id]
    assert "I am paused" in await chat.command("/status")
    assert chat.status(waiting) not in ("processed", "failed")
    assert not world.requests(waiting)
    await chat.command("/continue")
    await chat.hears("At last.")


async def test_a_guest_is_heard_only_while_an_approver_is_in_the_room(world):
    chat = world.add_chat(world.guest)
    await world.start()
    assert "no approver" in await chat.ask("read it out", Say("Never."), by=world.guest)
    world.band.join(chat.room, world.owner)
    assert await chat.ask("and now?", Say("Gladly."), by=world.guest) == "Gladly."
    world.band.leave(chat.room, world.owner)
    assert "no approver" in await chat.ask("/diff", by=world.guest)
