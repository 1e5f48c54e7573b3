"""OpenCode, its event stream or its provider lets the bridge down."""

from band_opencode.core.turns import RECONCILE_EVERY_S
from band_opencode.sandbox.model import Call, Fail, Gate, Say
from tests.support.world import bash

ENDINGS = ("session.idle", "session.status", "session.error")


def reply_by_tool(chat, text):
    return Call("band_send_message", {"chat_id": chat.id, "content": text, "mentions": ["olive"]})


def count(chat, words):
    return sum(words in text for text in chat.texts())


def requests_to(world, path):
    return [request for request in world.proxy.faults.requests if request.path.endswith(path)]


async def test_a_reply_is_found_when_the_stream_returns_and_without_it_when_it_says_nothing(world):
    asking = world.add_chat()
    chat = await world.start(proxy=True)
    await chat.ask("warm up", Say("warm"))
    proxy, events = world.proxy, []
    proxy.refuse_streams = True
    proxy.drop_streams()
    unheard = chat.say("hello", Say("in the gap"))
    await world.until(lambda: world.requests(unheard))
    proxy.refuse_streams = False
    reply = await chat.hears("in the gap")
    assert reply.at < requests_to(world, "/prompt_async")[-1].at + RECONCILE_EVERY_S  # so the return set it off

    proxy.mute_streams, proxy.on_event = True, events.append
    muted = chat.say("hello again", Say("in silence"))
    work = asking.say("go", bash("echo ran >> ran.log"), Say("finished"))
    await asking.hears("Request 1")
    await chat.settled(muted)
    assert {"permission.asked", "session.idle"} <= {event["payload"]["type"] for event in events}
    proxy.mute_streams = False
    await asking.command("approve")
    assert await asking.ended(work) == "replied"
    assert chat.texts() == ["warm", "in the gap", "in silence"]


async def test_messages_wait_for_an_opencode_that_starts_late_and_a_turn_outlives_its_kill(world):
    await world.prepare(own_opencode=True, proxy=True)
    await world.opencode.kill()
    await world.start_again()
    chat = world.chat
    first = chat.say("go", bash("echo ran >> ran.log"), reply_by_tool(chat, "picked up"))
    second = chat.say("next", reply_by_tool(chat, "with tools"))
    await chat.hears("I cannot reach OpenCode. Messages wait")
    tries = len(requests_to(world, "/global/health"))
    await world.until(lambda: len(requests_to(world, "/global/health")) > tries)
    await world.opencode.start()
    await chat.hears("Request 1")
    assert count(chat, "cannot reach") == 1

    await world.opencode.kill()
    await world.opencode.start()
    assert [await chat.ended(first), await chat.settled(second)] == ["replied", "processed"]
    notices = ("Request 1 is gone", "was cut off in the middle", "picked up", "with tools")
    assert [count(chat, words) for words in notices] == [1, 1, 1, 1]
    assert [request.position for request in world.requests(first)] == [0, 1, 2]
    assert len({request.session_id for request in world.model.requests}) == 1
    assert not (world.project / "ran.log").exists()


async def test_a_reload_cuts_a_turn_once_and_a_second_one_fails_it(world):
    chat = await world.start()
    stall = Gate()
    row = chat.say("go", bash("echo ran >> ran.log"), stall)
    await chat.hears("Request 1")
    await world.api("POST", "/instance/dispose")
    await world.until(lambda: stall.reached)
    assert "cut off by a restart" in world.requests(row)[-1].user_text
    await world.api("POST", "/instance/dispose")

    assert await chat.ended(row) == "failed"
    assert await chat.ask("next", reply_by_tool(chat, "with tools"), Say("unposted")) == "with tools"
    assert [count(chat, "Request 1 is gone"), count(chat, "was cut off in the middle")] == [1, 1]
    assert ["cut off twice" in text for text in chat.texts("error")] == [True]


async def test_a_prompt_runs_once_whether_it_is_swallowed_or_its_answer_is_lost(world):
    chat = await world.start(proxy=True, approval_mode="auto_accept")
    world.proxy.faults.fail("POST", "/prompt_async$", 204, body="")
    assert await chat.ask("go", bash("echo one >> ran.log"), Say("one")) == "one"
    swallowed, resent = requests_to(world, "/prompt_async")
    assert swallowed.body["messageID"] == resent.body["messageID"]

    world.proxy.faults.lose_response("POST", "/prompt_async$")
    await chat.ask("go", bash("echo two >> ran.log"), Say("two"))
    assert (chat.texts(), (world.project / "ran.log").read_text()) == (["one", "two"], "one\ntwo\n")


async def test_the_ending_of_a_failed_turn_does_not_end_the_next_by_coming_late_and_twice(world):
    chat = await world.start(proxy=True)
    endings, gate = [], Gate(Say("second"))
    world.proxy.on_event = lambda event: event["payload"]["type"] in ENDINGS and endings.append(event)
    world.proxy.rewrite_event = lambda event: [event, event]
    failing, following, last = chat.say("one", Fail(401, "bad key")), chat.say("two", gate), chat.say("3", Say("third"))
    await world.until(lambda: gate.reached)

    assert {event["payload"]["type"] for event in endings} == set(ENDINGS)
    looks = len(requests_to(world, "/permission"))
    for event in endings:
        world.proxy.inject(event)
    await world.until(lambda: len(requests_to(world, "/permission")) > looks)
    gate.open()
    assert [await chat.settled(row) for row in (failing, following, last)] == ["failed", "processed", "processed"]
    assert ([text for text in chat.texts() if "in line" not in text], gate.reached) == (["second", "third"], 1)
    assert ["refused the login" in text for text in chat.texts("error")] == [True]


async def test_a_retrying_provider_gets_one_notice_and_past_the_ceiling_one_failure(world):
    endless, distant = world.add_chat(), world.add_chat()
    brief = await world.start()
    rows = {
        brief: brief.say("go", Fail(429, "slow down", times=2, retry_after=1.5), Say("got through")),
        endless: endless.say("go", Fail(500, "overloaded", retry_after=0.6)),
        distant: distant.say("go", Fail(429, "quota spent", retry_after=3600)),
    }
    assert [await chat.settled(row) for chat, row in rows.items()] == ["processed", "failed", "failed"]
    notice = "The model's provider is not answering: {}. OpenCode is retrying."
    assert brief.texts() == [notice.format("slow down"), "got through"]
    assert endless.texts() == [notice.format("overloaded")]
    assert ["overloaded" in text for text in endless.texts("error")] == [True]
    assert ["quota spent" in text for text in distant.texts("error")] == [True]
    assert await distant.ask("and now?", Say("fine")) == "fine"


async def test_only_opencodes_own_404_replaces_a_session(world):
    chat = await world.start(proxy=True)
    await chat.ask("the password is swordfish", Say("noted"))
    [old] = chat.session_ids()
    for status, body in ((500, {"name": "UnknownError"}), (404, "<h1>Not found</h1>"), (404, {"name": "NoRoute"})):
        world.proxy.faults.fail("GET", f"/session/{old}$", status, body=body)
        row = chat.say("hello")
        assert await chat.settled(row) == "failed"
        [error] = chat.texts("error", after=row)
        assert old in error and f"answered {status}" in error and "`/new` starts afresh" in error
    await chat.ask("again", Say("resumed"))
    assert (world.model.requests[-1].session_id, len(requests_to(world, "/session"))) == (old, 1)

    await world.api("DELETE", f"/session/{old}")
    row = chat.say("what was it?", Say("afresh"))
    assert await chat.settled(row) == "processed"
    notice, reply = chat.texts(after=row)
    [request] = world.requests(row)
    assert "starting a new one" in notice and reply == "afresh"
    assert "swordfish" in request.user_text and "noted" in request.user_text
    await world.until(lambda: chat.session_ids() == [old, request.session_id])
    assert old in await chat.command("/sessions")
