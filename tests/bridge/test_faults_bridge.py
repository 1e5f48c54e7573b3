"""The bridge is killed or stopped with posts unsent."""

from band_opencode.standins.model import Say


async def test_a_stop_flushes_the_outbox_and_a_kill_leaves_it_for_the_next_start(world, monkeypatch):
    monkeypatch.setattr("band_opencode.bridge.agent.FLUSH_TIMEOUT_S", 5)
    chat = await world.start()

    async def throttled_reply(text):
        world.band.faults.fail("POST", "/messages$", 429, retry_after=1)
        row = chat.say("hello", Say(text))
        await world.until(lambda: any(r.method == "POST" and text in str(r.body) for r in world.band.faults.requests))
        assert world.daemon.status().outbox > 0
        return row

    await throttled_reply("flushed")
    assert (await world.daemon.stop(), chat.texts()) == (0, ["flushed"])

    await world.start_again()
    row = await throttled_reply("kept")
    await world.daemon.kill()
    assert chat.texts() == ["flushed"]
    await world.start_again()
    assert (await chat.settled(row), chat.texts(), len(world.requests(row))) == ("processed", ["flushed", "kept"], 1)
