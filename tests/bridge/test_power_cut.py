"""The host loses power: the bridge stops, and its state file goes back to what the last completed flush held."""

import asyncio
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from band_opencode.band.rest import BandRest
from band_opencode.standins.model import Fail, Gate, Say
from band_opencode.store import database
from tests.support.fake_runtime import FakeRuntime
from tests.support.world import bash

ACTS = {BandRest: ("claim", "settle", "post_message", "post_event"), FakeRuntime: ("send", "answer")}


class Host:
    """Its power fails just after the bridge has acted on Band or OpenCode `acts_left` more times."""

    def __init__(self, world, monkeypatch):
        self.acts_left = None
        self._world = world
        self._state_file = world.folder / "bridge/state/coder.sqlite3"
        self._on_disk = self._at_the_cut = None
        monkeypatch.setattr(database, "_flush", lambda log: self.write_back())
        for owner, names in ACTS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._counted(getattr(owner, name)))

    @property
    def is_off(self):
        return self._at_the_cut is not None

    def write_back(self):
        """What a flush does, and what the kernel does by itself now and then."""
        with closing(sqlite3.connect(self._state_file)) as connection:
            self._on_disk = connection.serialize()

    def cut_power(self):
        self._at_the_cut, self.acts_left = self._on_disk, None
        for task in self._world.daemon._tasks:  # at once, where `kill` would first have to be scheduled
            task.cancel()

    async def boot(self):
        await self._world.daemon.wait()
        for suffix in ("-wal", "-shm"):
            self._state_file.with_name(self._state_file.name + suffix).unlink(missing_ok=True)
        self._state_file.unlink()
        self._state_file.write_bytes(self._at_the_cut)
        self._on_disk, self._at_the_cut = self._at_the_cut, None
        await self._world.start_again()

    def _counted(self, act):
        async def counted(*arguments, **keywords):
            if self.is_off:
                raise asyncio.CancelledError  # a task that was started as the others were ending
            result = await act(*arguments, **keywords)
            if self.acts_left:
                self.acts_left -= 1
                if self.acts_left == 0:
                    self.cut_power()
                    await asyncio.sleep(0)  # the cancellation lands here, before the result can be stored
            return result

        return counted


@pytest.fixture
def host(world, monkeypatch):
    return Host(world, monkeypatch)


def is_idle(world):
    status = world.daemon.status()
    return not status.outbox and not status.busy_rooms


@pytest.mark.parametrize(
    ("ending", "type", "words"),
    [(Say("Finished."), "text", "Finished."), (Fail(402, "No credit"), "error", "No credit")],
    ids=["a reply", "a failure"],
)
async def test_no_prompt_or_post_repeats_wherever_a_turn_is_cut(world, host, ending, type, words):
    def approve(room, row):
        if row.text.startswith("**Request 1"):
            asyncio.get_running_loop().call_soon(world.band.say, room, world.owner, "approve 1", [world.agent])

    async def play_turn(acts):
        chat = world.add_chat()
        await world.until(lambda: world.band.listening(world.agent, chat.room))
        host.write_back()
        host.acts_left, world.model.usage = acts, (acts, 1)
        row = chat.say("work", bash(f"echo ran >> {acts}.log"), ending)

        def is_over():
            return any(words in text for text in chat.texts(type)) and is_idle(world)

        await world.until(lambda: host.is_off or is_over())
        if was_cut := host.is_off:
            await host.boot()
            await world.until(is_over)
        host.acts_left = None
        world.model.usage = (1000 + acts, 1)  # so that no two turns report the same
        assert await chat.ask("next", Say("Next.")) == "Next."  # which comes after any repeat

        copies = Counter((post.type, post.text) for post in chat.room.rows)
        assert [post for post in copies if copies[post] > 1] == [], f"cut after act {acts}"
        assert [request.position for request in world.requests(row)] == [0, 1], f"cut after act {acts}"
        assert (world.project / f"{acts}.log").read_text() == "ran\n"
        await world.until(lambda: is_idle(world))
        assert all(chat.status(sent) in ("processed", "failed") for sent in chat.room.views[world.agent.id].inbox)
        return was_cut

    world.band.on_row = approve
    await world.start()
    for acts in count(1):
        if not await play_turn(acts):
            break
    assert acts > 10  # claims, the prompt, the ask, its answer, narration, the outcome and the settlements


async def test_a_message_that_was_reported_as_failed_does_not_run_after_boot(world, host):
    chat, gate = await world.start(), Gate()
    chat.say("first", gate, Say("First."))
    await world.until(lambda: gate.reached)
    row = chat.say("deploy", Fail(402, "No credit"))
    await world.until(lambda: world.daemon.status().busy_rooms[0].queued)
    host.write_back()  # so the disk has it as waiting
    gate.open()
    assert await chat.settled(row) == "failed"

    host.cut_power()
    await host.boot()
    assert await chat.ask("next", Say("Next.")) == "Next."
    assert (len(world.requests(row)), chat.status(row)) == (1, "failed")
    assert (len(chat.texts("error")), chat.texts()) == (1, ["First.", "Next."])
