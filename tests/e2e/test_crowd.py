"""Many rooms whose turns are so quick that OpenCode's events fall behind its work."""

import asyncio

import pytest

from band_opencode.standins.model import Call, Say

ROOMS = 20
STEPS = 5


def plan(step):
    return Call("todowrite", {"todos": [{"content": f"Step {step}", "status": "pending", "priority": "low"}]})


@pytest.mark.both_versions
async def test_every_room_of_a_busy_agent_gets_its_answer(world, monkeypatch):
    monkeypatch.setattr(world.model, "answers_at_once", True)
    chats = [world.chat, *(world.add_chat() for _ in range(ROOMS - 1))]
    world.patience_s = 150
    await world.start(proxy=True, approval_mode="auto_accept")
    world.band.faults.latency_s = 0.25

    rows = [chat.say("Go", *map(plan, range(STEPS)), Say(f"done{n}")) for n, chat in enumerate(chats)]
    await asyncio.gather(*(chat.settled(row) for chat, row in zip(chats, rows, strict=True)))

    assert [chat.texts("error") for chat in chats] == [[]] * ROOMS
    assert [chat.texts()[-1].split()[-1] for chat in chats] == [f"done{n}" for n in range(ROOMS)]
