"""Band fails, refuses, loses receipts or misses pushes."""

import asyncio
import time

from band_opencode.bridge.rooms import Rooms
from band_opencode.standins.model import Gate, Say
from tests.support.guards import send
from tests.support.world import bash

MESSAGES = "/messages$"


def posts(world):
    return [r for r in world.band.faults.requests if r.method == "POST" and r.path.endswith("/messages")]


async def test_a_reply_waits_out_errors_a_pause_and_an_outage_with_a_restart_in_it(world):
    chat = await world.start(approval_mode="auto_accept")
    band = world.band
    band.faults.fail("POST", MESSAGES, 429, retry_after=0.5)
    band.faults.fail("POST", MESSAGES, 502, times=2, body="<h1>Bad gateway</h1>")
    assert await chat.ask("hello", Say("patient")) == "patient"
    throttled, retried, _, _ = posts(world)
    assert retried.at - throttled.at >= 0.5

    gate = Gate(Say("kept"))
    row = chat.say("go", bash("echo ran >> ran.log"), gate)
    await world.until(lambda: gate.reached)
    await band.go_down()
    gate.open()
    await chat.ended(row)
    assert await world.daemon.stop() == 0  # though its outbox cannot be flushed
    await world.daemon.start()
    await world.until(lambda: any('"signing in"' in line for line in world.daemon.lines))
    await band.come_up()
    assert await chat.settled(row) == "processed"
    assert (chat.texts(), gate.reached, (world.project / "ran.log").read_text()) == (["patient", "kept"], 1, "ran\n")


async def test_a_post_whose_outcome_is_unknown_is_in_the_room_once(world):
    chat = await world.start(approval_mode="auto_accept")
    faults = world.band.faults
    for path in (MESSAGES, "/processing$", "/processed$"):
        faults.lose_response("POST", path)
    faults.lose_response("POST", "/events$", times=4)
    await chat.ask("go", bash("true"), Say("Done, @olive."))
    await chat.hears("Token usage", "task")
    assert (len(posts(world)), [len(chat.rows(type)) for type in ("tool_call", "tool_result", "task")]) == (
        1,
        [1, 1, 2],
    )

    faults.lose_response("POST", MESSAGES)
    await chat.ask("the same words, with the receipt lost", Say("Done, @olive."))
    faults.fail("POST", MESSAGES, 500)
    await chat.ask("the same words, which do not land at first", Say("Done, @olive."))
    assert chat.texts() == ["Done, @olive."] * 3

    receipt = faults.hold("POST", MESSAGES, after=True)
    row = chat.say("the same words, with a kill before the receipt", Say("Done, @olive."))
    await world.until(lambda: receipt.waiting)
    await world.daemon.kill()
    receipt.release()
    await world.start_again()
    assert await chat.settled(row) == "processed"
    assert (chat.texts(), len(world.requests(row))) == (["Done, @olive."] * 4, 1)


async def test_a_post_that_band_refuses_for_good_falls_back_and_blocks_nothing(world):
    left, deserted = world.chat, world.add_chat(world.guest)
    await world.start(allowed_senders=["gus"])
    band, gate = world.band, Gate(Say("the answer"))
    rows = {chat: chat.say("go", gate, by=world.guest) for chat in (left, deserted)}
    await world.until(lambda: gate.reached == 2)
    held = band.faults.hold("POST", MESSAGES)
    gate.open()
    await world.until(lambda: held.waiting == 2)
    band.leave(left.room, world.guest)
    band.leave(deserted.room, world.guest)
    held.release()

    assert [await chat.settled(row) for chat, row in rows.items()] == ["processed", "processed"]
    assert [(row.text, row.mentions) for row in left.rows("text")] == [("the answer", [world.owner.id])]
    await deserted.hears("the answer", "thought")


async def test_a_dropped_socket_or_a_missed_push_loses_nothing_and_reorders_nothing(world):
    band, chat = world.band, world.chat
    band.sockets.pushes_carry_join_ref = False
    world.config["band"]["idle_check_s"] = 3600  # so that only pushes and rejoins can explain what follows
    await world.start()
    assert await chat.ask("pushed without a join ref", Say("one")) == "one"

    band.drop_pushes(1)
    chat.say("missed", Say("two"))
    await chat.ask("pushed", Say("three"))
    band.drop_sockets()
    newcomer = world.add_chat()
    await chat.ask("while the socket is down", Say("four"))
    assert await newcomer.ask("in a room added meanwhile", Say("hello")) == "hello"
    band.crash_channel(world.agent, f"chat_room:{chat.id}")
    await chat.ask("while the channel is down", Say("five"))
    assert chat.texts() == ["one", "two", "three", "four", "five"]


async def test_idle_rooms_are_checked_in_turn_and_a_failed_message_is_left_alone(world):
    band, chats = world.band, [world.chat, world.add_chat(), world.add_chat()]
    failed = world.chat.say("failed under another bridge", Say("never"))
    failed.deliveries[world.agent.id].claim()
    failed.deliveries[world.agent.id].settle("it broke")
    backlog = world.chat.say("behind it", Say("backlog"))
    world.config["band"]["idle_check_s"] = 0.3
    await world.start()
    await world.chat.settled(backlog)

    band.drop_pushes(len(chats))
    for chat, row in [(chat, chat.say("missed", Say("found"))) for chat in chats]:
        await chat.ended(row)
        await chat.settled(row)
    assert [chat.texts() for chat in chats] == [["backlog", "found"], ["found"], ["found"]]
    assert (world.chat.status(failed), band.attempts(failed, world.agent), world.requests(failed)) == ("failed", 1, [])

    band.faults.requests.clear()
    slow = band.faults.hold("GET", MESSAGES)
    await world.until(lambda: slow.waiting)
    await world.until(lambda: band.faults.requests[-1].at + 0.3 < time.monotonic())
    assert slow.waiting == 1  # a whole round later, the other rooms have not piled in
    slow.release()


async def test_messages_that_waited_when_the_agent_was_removed_run_once_it_is_back(world):
    chat = await world.start()
    gate = Gate(Say("one"))
    await chat.ask("hello", Say("hi"))
    running, waiting = chat.say("one", gate), chat.say("two", Say("two"))
    last = chat.say("three", Say("three"))
    await world.until(lambda: gate.reached)
    world.band.drop_sockets()  # so that the queue has been listed, as well as pushed
    await world.until(lambda: len(world.daemon.logged("listening")) == 2)

    world.band.leave(chat.room, world.agent)
    assert await chat.ended(running) == "held"
    gate.open()
    world.band.join(chat.room, world.agent)
    await chat.settled(last)
    assert [chat.status(running), chat.status(waiting)] == ["processed", "processed"]
    assert (len(chat.texts()), chat.texts()[-2:]) == (4, ["two", "three"])


async def test_refusals_of_a_claim_a_tools_message_and_a_reply_each_leave_the_room_something(world):
    chat = await world.start(approval_mode="auto_accept")
    world.band.faults.fail("POST", "/processing$", 422, times=2)
    assert await chat.settled(chat.say("unclaimable", Say("Never."))) == "failed"
    world.band.faults.fail("POST", MESSAGES, 422, times=2)
    assert await chat.ask("by tool", send(chat.id, "Refused.", "olive"), Say("Final text.")) == "Final text."
    world.band.faults.fail("POST", MESSAGES, 413, times=2)
    assert await chat.settled(chat.say("plainly", Say("Still wanted."))) == "failed"
    await chat.hears("Still wanted.", "thought")
    await chat.hears("could not be posted", "error")
    assert len(chat.texts("error")) == 2


async def test_a_play_that_was_missed_resumes_a_turn_that_had_asked(world):
    chat = await world.start()
    row = chat.say("go", bash("true"), Say("Carried on."))
    await chat.settled(row)
    world.band.control(world.agent, "stop", chat.room)
    assert await chat.ended(row) == "held"
    await world.daemon.stop()
    world.band.control(world.agent, "play", chat.room)
    await world.start_again()
    await chat.hears("Carried on.")


async def test_rooms_are_followed_ahead_of_the_listing_which_then_finds_what_changed_meanwhile(world, monkeypatch):
    list_early, has_listed = Rooms.list_early, asyncio.Event()

    async def list_and_tell(rooms):
        await list_early(rooms)
        has_listed.set()

    monkeypatch.setattr(Rooms, "list_early", list_and_tell)
    monkeypatch.setattr("band_opencode.bridge.rooms.EARLY_LISTING_TIMEOUT_S", world.patience_s)
    band, kept, left = world.band, world.chat, world.add_chat()
    await world.prepare()
    upgrade = band.faults.hold("GET", "websocket")
    await world.daemon.start()
    await has_listed.wait()
    band.leave(left.room, left.agent)
    added = world.add_chat()
    listing = band.faults.hold("GET", "/chats$")
    upgrade.release()
    await world.until(lambda: band.listening(kept.agent, kept.room))

    listing.release()
    assert [await chat.ask("hello", Say("Hello.")) for chat in (kept, added)] == ["Hello."] * 2
    [listening] = await world.until(lambda: world.daemon.logged("listening"))
    assert listening["rooms"] == 2
