"""A bug in a long-lived task is logged, and the agent goes on."""

import pytest

from band_opencode.band.rest import BandRest
from band_opencode.band.socket import BandSocket
from band_opencode.bridge.rooms import Rooms
from band_opencode.standins.model import Gate, Say
from band_opencode.store.outbox import OutboxTable
from band_opencode.tasks import Pacer


def break_once(monkeypatch, owner, name):
    original = getattr(owner, name)

    def broken(*_args, **_kwargs):
        monkeypatch.setattr(owner, name, original)
        raise OSError("a planted bug")

    monkeypatch.setattr(owner, name, broken)


async def logs_the_bug(world):
    await world.until(lambda: any("a planted bug" in line for line in world.daemon.lines))


@pytest.mark.parametrize(
    ("owner", "name"),
    [(BandSocket, "_on_push"), (BandSocket, "_connect_once"), (BandRest, "rooms"), (OutboxTable, "finish")],
)
async def test_a_message_still_gets_one_reply(world, monkeypatch, owner, name):
    break_once(monkeypatch, owner, name)
    chat = await world.start()
    assert await chat.ask("hello", Say("still here")) == "still here"
    assert chat.texts() == ["still here"]
    await logs_the_bug(world)


@pytest.mark.parametrize(("owner", "name"), [(Pacer, "wait"), (Rooms, "_check")])
async def test_idle_checks_still_find_a_missed_message(world, monkeypatch, owner, name):
    break_once(monkeypatch, owner, name)
    monkeypatch.setattr(Rooms, "message", lambda *_: None)
    world.config["band"]["idle_check_s"] = 0.1
    chat = await world.start()
    await logs_the_bug(world)
    assert await chat.ask("hello", Say("found")) == "found"


async def test_the_working_indicator_still_shows(world, monkeypatch):
    break_once(monkeypatch, BandRest, "report_activity")
    chat, gate = await world.start(), Gate(Say("done"))
    chat.say("hello", gate)
    await world.until(lambda: world.band.activity.get((chat.agent.id, chat.room.id), {}).get("working"))
    await logs_the_bug(world)
    gate.open()
