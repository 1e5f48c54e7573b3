"""One of each of Band's faults with the real daemon and OpenCode. `tests/bridge` has them in detail."""

from band_opencode.standins.model import Gate, Say


async def test_each_reply_arrives_once_whatever_band_does(world):
    band, chat = world.band, await world.start()
    band.faults.fail("POST", "/messages$", 429, retry_after=0.1)
    band.faults.fail("POST", "/messages$", 502)
    await chat.ask("throttled, then failing", Say("one"))
    band.faults.lose_response("POST", "/messages$")
    await chat.ask("with the receipt lost", Say("two"))
    band.drop_pushes(1)
    chat.say("missed", Say("three"))
    band.drop_sockets()
    await chat.ask("while the socket is down", Say("four"))

    gate = Gate(Say("five"))
    row = chat.say("from someone who leaves", gate, by=world.guest)
    await world.until(lambda: gate.reached)
    post = band.faults.hold("POST", "/messages$")
    gate.open()
    await world.until(lambda: post.waiting)
    band.leave(chat.room, world.guest)
    post.release()
    assert await chat.settled(row) == "processed"
    assert chat.texts() == ["one", "two", "three", "four", "five"]
    assert chat.rows("text")[-1].mentions == [world.owner.id]
