"""A room's policy is replaced, or the host's clock is set, while the bridge runs."""

import time

import pytest

from band_opencode.standins.model import Gate, Say
from tests.support.world import bash


def set_policy(world, **keys):
    driver = world.daemon.agents["coder"]._rooms.driver(world.chat.id)
    driver.set_policy(driver.room.configured_policy.model_copy(update=keys))


async def test_a_new_policy_counts_at_once_and_a_new_runtime_from_the_next_prompt(world):
    opened, open_runtime = [], world.opencode.runtime

    def note_and_open(context):
        opened.append((context.policy.runtime, context.policy.approval_mode))
        return open_runtime(context)

    world.opencode.runtime = note_and_open
    chat, gate = await world.start(approval_mode="auto_accept"), Gate()
    running = chat.say("one", bash("echo ran >> count"), gate, Say("One."))
    await world.until(lambda: gate.reached)
    waiting = chat.say("me too", Say("Never."), by=world.guest)
    await world.until(lambda: world.daemon.status().busy_rooms[0].queued)

    set_policy(world, runtime="acp", allowed_senders=("olive",))
    await chat.hears("I don't take requests from you")
    assert opened == [("serve", "auto_accept")]
    gate.open()
    assert (await chat.ended(running), world.requests(waiting)) == ("replied", [])

    gate = Gate()
    row = chat.say("two", gate, bash("echo ran >> count"), Say("Two."))
    await world.until(lambda: gate.reached)
    set_policy(world, approval_mode="manual")
    await chat.hears("Approvals are now `manual`")
    await world.until(lambda: gate.reached == 2)
    gate.open()
    await chat.hears("Request 1")
    assert (world.project / "count").read_text() == "ran\n"
    assert opened[1:] == [("acp", "auto_accept"), ("acp", "manual")]
    await chat.command("approve 1")
    await chat.hears("Two.", after=row)
    assert (world.project / "count").read_text() == "ran\nran\n"


@pytest.fixture
def set_clock(monkeypatch):
    real_time = time.time
    return lambda by_s: monkeypatch.setattr(time, "time", lambda: real_time() + by_s)


async def test_an_ask_still_expires_when_the_clock_is_set_back(world, set_clock):
    chat = await world.start(approval_wait_timeout_s=1)
    chat.say("work", bash("touch ran"), Say("Went without."))
    await chat.hears("Request 1")
    assert world.daemon.status().busy_rooms[0].state == "asking"
    set_clock(-3600)
    await chat.hears("Went without.")
    assert ("Request 1 expired, so it is declined." in chat.texts(), list(world.project.iterdir())) == (True, [])


async def test_an_ask_and_its_turn_keep_their_time_when_the_clock_is_set_forward(world, set_clock):
    chat = await world.start()
    row = chat.say("work", bash("touch ran"), Say("Done."))
    await chat.hears("Request 1")
    set_clock(86_400)
    assert await chat.command("approve 1") == "Approved request 1."
    assert (await chat.ended(row), (world.project / "ran").exists()) == ("replied", True)
