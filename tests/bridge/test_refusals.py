"""A refusal that passes loses nothing. One that Band confirms is heeded, and the room or the operator is told."""

import pytest

from band_opencode.standins.model import Gate, Say

MESSAGES = "/messages$"
HTML = "<h1>Request blocked</h1>"


def count(world, method, ending):
    return sum(r.method == method and r.path.endswith(ending) for r in world.band.faults.requests)


def room_states(world):
    return [room.state for room in world.daemon.status().busy_rooms]


async def reply_waiting_for_band(world, text):
    """A turn has ended, and its reply is on its way."""
    post = world.band.faults.hold("POST", MESSAGES)
    row = world.chat.say("go", Say(text))
    await world.until(lambda: post.waiting)
    return row, post


@pytest.mark.parametrize(("status", "body"), [(401, HTML), (403, HTML), (404, HTML), (422, HTML), (403, None)])
async def test_a_spell_in_which_every_call_is_refused_loses_nothing(world, status, body):
    chat, gate = await world.start(), Gate(Say("A"))
    first = chat.say("one", gate)
    await world.until(lambda: gate.reached)
    world.band.faults.fail("*", "/agent/", status, times=None, body=body)
    gate.open()
    second = chat.say("two", Say("B"))
    await world.until(lambda: count(world, "POST", "/processing") >= 4)
    world.band.faults.heal()
    assert [await chat.settled(row) for row in (first, second)] == ["processed"] * 2
    assert (chat.texts(), chat.texts("error")) == (["A", "B"], [])


@pytest.mark.parametrize(
    ("path", "status"), [("/me$", 401), ("/me$", 404), ("websocket", 403), ("/chats$", 403), (MESSAGES, 401)]
)
async def test_one_refusal_neither_stops_the_agent_nor_leaves_it_deaf(world, path, status):
    world.band.faults.fail("GET", path, status)
    chat = await world.start()
    assert await chat.ask("hello", Say("hi")) == "hi"
    assert world.daemon.is_running


@pytest.mark.parametrize("noticed_by", ["sign-in", "socket", "rest"])
async def test_a_revoked_key_stops_the_agent(world, noticed_by):
    chat = await world.start()
    world.band.revoke_key(world.agent)
    if noticed_by == "sign-in":
        await world.daemon.stop()
        await world.daemon.start()
    elif noticed_by == "socket":
        world.band.drop_sockets()
    else:
        chat.say("hello")
    await world.until(lambda: not world.daemon.is_running)
    assert (await world.daemon.wait(), "Band refused the key" in world.daemon.lines[-1]) == (78, True)


async def test_an_address_that_is_not_bands_shows_in_the_log_and_the_status(world):
    world.band.faults.fail("*", "", 404, times=None, body=HTML)
    await world.prepare()
    await world.daemon.start()
    problem = await world.until(lambda: world.daemon.agents and world.daemon.status().problem)
    assert "`rest_url`" in problem
    assert "check the configured address" in world.daemon.logged("band is unavailable; retrying")[0]["cause"]
    world.band.faults.heal()
    await world.until(lambda: world.daemon.logged("listening"))
    assert world.daemon.status().problem is None


async def test_one_refused_history_read_keeps_the_rooms_session(world):
    chat = await world.start()
    await chat.ask("hello", Say("hi"))
    await chat.hears("session created", "task")
    await world.daemon.stop()
    for file in world.daemon.state_dir.glob("coder.sqlite3*"):
        file.unlink()
    world.band.faults.fail("GET", "/context$", 403)
    await world.start_again()
    await chat.ask("again", Say("hi again"))
    await world.until(lambda: len(chat.session_ids()) == 2)
    assert len(set(chat.session_ids())) == 1


@pytest.mark.parametrize(("status", "body"), [(500, None), (403, HTML)])
async def test_a_post_that_always_fails_is_given_up_only_while_band_takes_others(world, monkeypatch, status, body):
    monkeypatch.setattr("band_opencode.bridge.refusals.GIVE_UP_AFTER_S", 0)
    monkeypatch.setattr("band_opencode.bridge.refusals.GIVE_UP_AFTER_FAILURES", 2)
    chat, faults = await world.start(), world.band.faults
    faults.fail("POST", "/(messages|events)$", status, times=None, body=body)
    patient = chat.say("one", Say("patient"))
    await world.until(lambda: count(world, "POST", "/messages") >= 3)
    faults.heal()
    assert await chat.settled(patient) == "processed"

    faults.fail("POST", MESSAGES, status, times=None, body=body, containing="poison")
    poisoned = chat.say("two", Say("poison"))
    assert await chat.ask("three", Say("later")) == "later"
    assert (chat.status(poisoned), chat.texts()) == ("failed", ["patient", "later"])
    await chat.hears("could not be posted", "error")
    await chat.hears("poison", "thought")


@pytest.mark.parametrize(("method", "path"), [("POST", "/processing"), ("GET", "/messages"), ("GET", "/context")])
async def test_a_turn_goes_ahead_without_a_call_that_always_fails_once_band_takes_posts(
    world, monkeypatch, method, path
):
    monkeypatch.setattr("band_opencode.bridge.refusals.GIVE_UP_AFTER_S", 0)
    monkeypatch.setattr("band_opencode.bridge.refusals.GIVE_UP_AFTER_FAILURES", 2)
    chat, faults = await world.start(), world.band.faults
    await chat.command("/status")  # so that the sender is known
    faults.fail(method, f"{path}$", 500, times=None)
    faults.fail("POST", "/events$", 500, times=None)
    row = chat.say("one", Say("A"))
    await world.until(lambda: count(world, "POST", "/events") >= 3)
    assert world.requests(row) == []

    faults.heal()
    faults.fail(method, f"{path}$", 500, times=None)
    chat.say("two", Say("B"))
    await world.until(lambda: chat.texts()[1:] == ["A", "B"])
    await chat.hears("Band keeps failing on", "thought")


async def test_a_full_room_is_held_across_a_restart_until_it_has_space(world):
    world.config["band"]["idle_check_s"] = 0.1
    chat = await world.start()
    first, post = await reply_waiting_for_band(world, "kept")
    chat.room.max_rows = 0
    post.release()
    await world.until(lambda: room_states(world) == ["full"])
    second = chat.say("more", Say("afterwards"))
    await world.restart(kill=True)
    probes = count(world, "POST", "/messages")
    await world.until(lambda: count(world, "POST", "/messages") > probes)
    assert (room_states(world), world.requests(second)) == (["full"], [])
    chat.room.max_rows = 1000
    assert [await chat.settled(row) for row in (first, second)] == ["processed"] * 2
    assert chat.texts() == ["kept", "afterwards"]


async def test_refused_narration_is_enough_to_hold_a_full_room(world):
    world.config["band"]["idle_check_s"] = 0.1
    chat = await world.start()
    chat.room.max_rows = 0
    gate = Gate(Say("done"))
    row = chat.say("go", gate)
    assert await chat.ended(row) == "held"
    gate.open()
    chat.room.max_rows = 1000
    await chat.settled(row)
    assert len(chat.texts()) == 1


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_reply_waits_for_the_agent_to_be_added_again(world, monkeypatch, has_expired):
    if has_expired:
        monkeypatch.setattr("band_opencode.bridge.outbox.KEEP_WHILE_REMOVED_DAYS", 0)
    world.config["band"]["idle_check_s"] = 0.1
    chat = await world.start()
    row, post = await reply_waiting_for_band(world, "kept")
    world.band.leave(chat.room, world.agent)
    post.release()
    await world.until(lambda: count(world, "POST", "/messages") >= 2)
    await world.restart()
    await world.until(lambda: bool(world.daemon.status().outbox) != has_expired)
    world.band.join(chat.room, world.agent)
    outcome = (await chat.settled(row), chat.texts(), ["dropped" in text for text in chat.texts("error")])
    assert outcome == (("failed", [], [True]) if has_expired else ("processed", ["kept"], []))
    assert len(world.requests(row)) == 1


async def test_a_claim_that_finds_the_agent_removed_keeps_the_request(world, monkeypatch):
    chat = await world.start()
    claim = world.band.faults.hold("POST", "/processing$")
    row = chat.say("go", Say("answered"))
    await world.until(lambda: claim.waiting)
    with monkeypatch.context() as patch:
        patch.setattr(world.band, "push", lambda *_: None)
        world.band.leave(chat.room, world.agent)
    claim.release()
    assert await chat.ended(row) == "held"
    world.band.join(chat.room, world.agent)
    assert (await chat.settled(row), chat.texts()) == ("processed", ["answered"])


async def test_a_working_report_reveals_a_missed_stop(world, monkeypatch):
    monkeypatch.setattr("band_opencode.bridge.indicator.RENEW_EVERY_S", 0.05)
    chat, gate = await world.start(), Gate(Say("never"))
    row = chat.say("go", gate)
    await world.until(lambda: gate.reached and chat.session_ids())
    world.band.control(world.agent, "stop", chat.room, push=False)
    assert await chat.ended(row) == "held"


async def test_a_refusal_that_is_confirmed_after_the_agents_return_does_not_keep_it_out(world):
    chat = await world.start()
    post = world.band.faults.hold("POST", "/messages$")
    row = chat.say("go", Say("answered"))
    await world.until(lambda: post.waiting)
    world.band.leave(chat.room, world.agent)
    first_check = world.band.faults.hold("GET", "/me$")
    post.release()
    await world.until(lambda: first_check.waiting)
    last_check = world.band.faults.hold("GET", "/me$")
    first_check.release()
    await world.until(lambda: last_check.waiting)
    world.band.join(chat.room, world.agent)
    await world.until(lambda: world.band.listening(world.agent, chat.room))
    last_check.release()
    assert (await chat.settled(row), chat.texts()) == ("processed", ["answered"])
