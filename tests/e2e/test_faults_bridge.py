"""The bridge itself is killed, stopped, started twice, out of disk space, or wrong."""

import asyncio
import sqlite3
import time
from contextlib import closing

import psutil

from band_opencode.standins.daemon import DaemonProcess
from band_opencode.standins.model import Call, Gate, Say
from band_opencode.store.journal import Journal
from tests.support.world import bash

# Loaded as a custom tool, it plants a bug in the rules for messages that name the place.
BUGS = """
from band_opencode.core.turn import intake
from band_opencode.core.turn import accounting
from band_opencode.core.turn import prompting

def plant(module, name, message_of):
    original = getattr(module, name)
    def buggy(room, subject, *more):
        if f"poison {name}" in message_of(subject).text:
            raise RuntimeError("a planted bug")
        return original(room, subject, *more)
    setattr(module, name, buggy)

plant(intake, "receive", lambda message: message)
plant(prompting, "build", lambda turn: turn.request)
plant(accounting, "record", lambda turn: turn.request)

def unused() -> None: ...
"""


def state_file(world):
    return world.daemon.state_dir / "coder.sqlite3"


def stored_turn(world, chat):
    with closing(Journal(state_file(world))) as journal:
        return journal.load(chat.id).turn


async def refusal(daemon):
    """The exit code and last words of a start that should not get far."""
    await daemon.start()
    return await asyncio.wait_for(daemon.wait(), 45), daemon.lines[-1]


async def test_a_killed_bridge_rejoins_its_turns_with_their_tools_and_keeps_the_queue_in_order(world):
    finished = world.add_chat()
    running = await world.start(approval_mode="auto_accept")
    slow, quick = Gate(), Gate()
    send = Call("band_send_message", {"chat_id": running.id, "content": "first", "mentions": ["olive"]})
    first = running.say("one", bash("echo ran >> running.log"), slow, send, Say("unposted"))
    meanwhile = finished.say("one", quick, bash("echo ran >> finished.log"), Say("done meanwhile"))
    await world.until(lambda: slow.reached and quick.reached)
    running.say("two", Say("second"))
    running.say("three", Say("third"))
    await running.command("/queue")

    await world.daemon.kill()
    last = running.say("four", Say("fourth"))
    quick.open()
    await world.until(lambda: len(world.requests(meanwhile)) == 2)
    await world.start_again()
    await finished.settled(meanwhile)
    await world.until(lambda: any(c.status == "LISTEN" for c in psutil.Process(world.daemon.pid).net_connections()))
    slow.open()

    await running.settled(last)
    assert running.texts()[-4:] == ["first", "second", "third", "fourth"]
    assert finished.texts() == ["done meanwhile"]
    assert [request.position for request in world.requests(first)] == [0, 1, 2]
    assert world.requests(first)[-1].tool_results[-1] == "Sent."
    assert [(world.project / name).read_text() for name in ("running.log", "finished.log")] == ["ran\n", "ran\n"]
    assert [event["name"] for event in running.tool_events("tool_call")] == ["bash", "band_send_message"]


async def test_sigterm_stops_intake_flushes_the_outbox_and_leaves_the_turn_uncharged_for_the_next_start(world):
    busy = world.add_chat()
    chat = await world.start()
    gate = Gate(Say("rejoined"))
    running = busy.say("take your time", gate)
    world.band.faults.fail("POST", f"{chat.id}/messages$", 429, retry_after=2)
    answered = chat.say("hello", Say("flushed"))
    await chat.ended(answered)
    await world.until(lambda: gate.reached)

    stopping = asyncio.create_task(world.daemon.stop())
    await world.until(lambda: not world.band.sockets.connected(world.agent))
    late = chat.say("too late", Say("taken later"))
    assert await stopping == 0
    assert (chat.texts(), chat.status(answered), chat.status(late)) == (["flushed"], "processed", "delivered")

    charged_s = stored_turn(world, busy).compute_s
    await world.start_again()
    await world.daemon.kill()
    signed_in_at = max(request.at for request in world.band.faults.requests if request.path.endswith("/me"))
    assert stored_turn(world, busy).compute_s - charged_s <= time.monotonic() - signed_in_at

    gate.open()
    await world.start_again()
    assert [await busy.settled(running), await chat.settled(late)] == ["processed", "processed"]
    assert (busy.texts(), gate.reached, chat.texts()) == (["rejoined"], 1, ["flushed", "taken later"])


async def test_a_second_start_is_refused_and_a_superseded_agent_stays_off_alone(world):
    other = world.add_chat(agent=world.add_agent("reviewer"))
    chat = await world.start()
    for state in ({"state_dir": world.daemon.state_dir}, {}):
        async with DaemonProcess(world.folder / "second", world.config | state, world.daemon.environment) as second:
            assert await asyncio.wait_for(second.wait(), 45) == 78
        assert f"already running on this host: process {world.daemon.pid} holds its lock" in second.lines[-1]
    assert await chat.ask("still there?", Say("yes")) == "yes"

    world.band.supersede(world.agent)
    [entry] = await world.until(lambda: world.daemon.logged("agent is off until the next start"))
    unheard = chat.say("and now?")
    assert await other.ask("and you?", Say("I go on")) == "I go on"
    assert "Another process took over" in entry["cause"]
    assert chat.status(unheard) == "delivered"
    assert not world.band.sockets.connected(world.agent)


async def test_a_bug_fails_its_message_once_and_nothing_else_notices(world):
    (world.folder / "bugs.py").write_text(BUGS)
    neighbour = world.add_chat()
    await world.prepare(proxy=True, custom_tools=["bugs:unused"])
    world.daemon.environment["PYTHONPATH"] = str(world.folder)
    await world.start_again()
    chat, gate = world.chat, Gate(Say("undisturbed"))
    elsewhere = neighbour.say("take your time", gate)

    for count, place in enumerate(("receive", "build", "record"), 1):
        assert await chat.settled(chat.say(f"poison {place}")) == "failed"
        assert await chat.ask("and now?", Say(f"fine {count}")) == f"fine {count}"
    world.proxy.faults.fail("GET", f"/session/{chat.session_ids()[0]}$", 200, body={"in": "no known shape"})
    assert await chat.settled(chat.say("hello")) == "failed"
    assert await chat.ask("and now?", Say("fine 4")) == "fine 4"

    gate.open()
    assert await neighbour.settled(elsewhere) == "processed"
    assert (neighbour.texts(), neighbour.texts("error")) == (["undisturbed"], [])
    assert ["internal error" in text and "planted" not in text for text in chat.texts("error")] == [True] * 4


async def test_a_full_disk_or_an_unreadable_state_file_is_a_clear_error_and_costs_no_message(world):
    chat = await world.start()
    await chat.ask("hello", Say("before"))
    psutil.Process(world.daemon.pid).rlimit(psutil.RLIMIT_FSIZE, (1, 1))
    row = chat.say("no room for this", Say("after"))
    assert await asyncio.wait_for(world.daemon.wait(), 45) == 74
    assert "Cannot write the state file" in world.daemon.lines[-1]

    path = state_file(world)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    good = path.read_bytes()
    newer = good[:60] + (999).to_bytes(4) + good[64:]  # user_version, in SQLite's header
    for content, words in ((newer, "is from a newer band-opencode"), (good[:4096] + b"\xff" * 8192, "is damaged")):
        path.write_bytes(content)
        exit_code, last_words = await refusal(world.daemon)
        assert (exit_code, words in last_words, path.read_bytes() == content) == (78, True, True)
    assert (chat.status(row), world.requests(row)) == ("delivered", [])

    path.write_bytes(good)
    await world.start_again()
    assert await chat.settled(row) == "processed"
    assert chat.texts() == ["before", "after"]
    assert not any("Traceback" in line for line in world.daemon.lines)
