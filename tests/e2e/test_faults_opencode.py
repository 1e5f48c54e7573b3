"""OpenCode, its event stream or its provider lets the bridge down."""

import asyncio

import pytest

from band_opencode.core.turn.calls import RECONCILE_EVERY_S
from band_opencode.standins.model import Call, Fail, Gate, Say
from tests.support.world import PATIENCE_S, bash

ENDINGS = ("session.idle", "session.status", "session.error")


def reply_by_tool(chat, text):
    return Call("band_send_message", {"chat_id": chat.id, "content": text, "mentions": ["olive"]})


def count(chat, words):
    return sum(words in text for text in chat.texts())


def requests_to(world, path):
    return [request for request in world.proxy.faults.requests if request.path.endswith(path)]


async def look_after(world, events):
    """Send the bridge these events, and wait until it has looked at its busy session."""
    looks = len(requests_to(world, "/permission"))
    for event in events:
        world.proxy.inject(event)
    await world.until(lambda: len(requests_to(world, "/permission")) > looks)


async def until_opencode_is_idle(world):
    async with asyncio.timeout(PATIENCE_S):
        while await world.api("GET", "/session/status"):  # noqa: ASYNC110 (another process, so there is no event)
            await asyncio.sleep(0.05)


async def test_a_reply_from_a_gap_in_the_stream_is_found_as_soon_as_it_returns(world):
    chat = await world.start(proxy=True, approval_mode="auto_accept")
    proxy, gate = world.proxy, Gate(Say("in the gap"))
    proxy.faults.lose_response("POST", "/prompt_async$")  # which must not make it run twice, either
    row = chat.say("go", bash("echo ran >> ran.log"), gate)
    await world.until(lambda: gate.reached)
    await look_after(world, [{"payload": {"type": "server.connected"}}])
    proxy.refuse_streams = True
    proxy.drop_streams()
    gate.open()
    await until_opencode_is_idle(world)

    last_look = requests_to(world, "/session/status")[-1]
    proxy.refuse_streams = False
    assert await chat.settled(row) == "processed"
    assert (await chat.hears("in the gap")).at < last_look.at + RECONCILE_EVERY_S  # before the next look was due
    assert (chat.texts(), (world.project / "ran.log").read_text()) == (["in the gap"], "ran\n")


async def test_with_no_event_at_all_a_reply_an_ask_and_a_prompt_that_never_ran_are_still_found(world):
    asking, swallowed = world.add_chat(), world.add_chat()
    replying = await world.start(proxy=True)
    proxy = world.proxy
    await world.until(lambda: proxy.streams)
    proxy.mute_streams = True
    proxy.faults.fail("POST", "/prompt_async$", 204, body="")
    never_ran = swallowed.say("hello", Say("at the second try"))
    [accepted] = await world.until(lambda: requests_to(world, "/prompt_async"))
    quiet = replying.say("hello", Say("in silence"))
    work = asking.say("go", bash("true"), Say("finished"))
    await asking.hears("Request 1")
    await replying.settled(quiet)

    proxy.mute_streams = False
    proxy.drop_streams()
    await asking.command("approve")
    assert [await asking.ended(work), await swallowed.settled(never_ran)] == ["replied", "processed"]
    assert (replying.texts(), swallowed.texts()) == (["in silence"], ["at the second try"])
    sent_ids = [(sent.body["messageID"], sent.body["parts"][0]["id"]) for sent in requests_to(world, accepted.path)]
    assert sent_ids == [sent_ids[0]] * 2  # the text differs, since it gives the message's age
    assert len(world.requests(never_ran)) == 1


async def test_a_prompt_that_is_stored_in_the_middle_of_a_look_does_not_get_older_turns_answers(world):
    chat = await world.start(proxy=True)
    await chat.ask("one", Say("first"))
    proxy, gate = world.proxy, Gate(Say("second"))
    proxy.faults.fail("POST", "/prompt_async$", 204, body="")
    lookup = proxy.faults.hold("GET", "/message/msg_")  # made when the newest messages do not include the prompt
    row = chat.say("two", gate)
    [_, prompt] = await world.until(lambda: len(sent := requests_to(world, "/prompt_async")) == 2 and sent)
    proxy.inject({"payload": {"type": "server.connected"}})
    await world.until(lambda: lookup.waiting)

    await world.api("POST", prompt.path, prompt.body)
    await world.until(lambda: gate.reached)
    looks = len(requests_to(world, "/session/status"))
    lookup.release()
    await world.until(lambda: len(requests_to(world, "/session/status")) > looks or len(chat.texts()) > 1)
    gate.open()
    assert await chat.settled(row) == "processed"
    assert (chat.texts(), gate.reached) == (["first", "second"], 1)


async def test_messages_wait_for_an_opencode_that_starts_late_and_a_turn_outlives_its_kill(world):
    await world.prepare(proxy=True)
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


async def test_a_repeated_tool_call_is_not_taken_for_the_one_that_died_with_opencode(world):
    chat = await world.start(proxy=True, approval_mode="auto_accept")
    receipt = world.band.faults.hold("POST", "/messages$", after=True)
    reply = reply_by_tool(chat, "By tool.")
    row = chat.say("go", reply, bash("true"), again := Gate(reply), Say("The final text."))
    await chat.hears("By tool.")
    await world.opencode.kill()
    await world.daemon.kill()
    receipt.release()
    await world.opencode.start()
    await world.start_again()
    await world.until(lambda: again.reached)
    await chat.hears("true", "tool_call")

    world.proxy.mute_streams = True  # so that the call arrives before its event
    again.open()
    await world.until(lambda: len(world.requests(row)) == 4)
    world.proxy.mute_streams = False
    world.proxy.drop_streams()
    assert (await chat.settled(row), count(chat, "By tool."), count(chat, "final text")) == ("processed", 1, 0)


async def test_a_reload_cuts_a_turn_once_and_a_second_one_fails_it(world):
    chat = await world.start(proxy=True)
    stall = Gate()
    row = chat.say("go", bash("echo ran >> ran.log"), stall)
    await chat.hears("Request 1")
    await world.api("POST", "/instance/dispose")
    await world.until(lambda: stall.reached)
    assert "interrupted by a restart" in world.requests(row)[-1].user_text
    await world.api("POST", "/instance/dispose")

    assert await chat.ended(row) == "failed"
    world.proxy.faults.fail("GET", "/mcp$", 503, times=2, body="")  # as OpenCode does after a reload that goes wrong
    assert await chat.ask("next", reply_by_tool(chat, "with tools"), Say("unposted")) == "with tools"
    notices = ("Request 1 is gone", "was cut off in the middle", "the operator should restart it")
    assert [count(chat, words) for words in notices] == [1, 1, 1]
    assert ["cut off twice" in text for text in chat.texts("error")] == [True]


@pytest.mark.both_versions
async def test_an_abort_in_opencode_stops_the_turn_even_unseen_and_a_shutdown_does_not(world):
    chat = await world.start()

    async def abort():
        route = "/api/session/{}/interrupt" if world.is_on_version_2 else "/session/{}/abort"
        await world.api("POST", route.format(chat.session_ids()[0]))

    async def shut_down():
        if world.is_on_version_2:
            await world.opencode.stop()
            await world.opencode.start()
        else:
            await world.api("POST", "/instance/dispose")  # which stores just what an abort does

    outcomes = []
    for cut, is_unseen in ((abort, False), (abort, True), (shut_down, True)):
        row = chat.say("go", gate := Gate(Say("Carried on.")))
        await world.until(lambda: gate.reached and chat.session_ids())
        if is_unseen:
            await world.daemon.kill()
        await cut()
        gate.open()
        if is_unseen:
            await world.start_again()
        outcomes.append(await chat.ended(row))
        await chat.settled(row)
    assert outcomes == ["cancelled", "cancelled", "replied"]
    assert [count(chat, words) for words in ("from inside OpenCode", "was cut off", "Carried on.")] == [2, 1, 1]


async def test_the_ending_of_a_failed_turn_does_not_end_the_next_by_coming_late_and_twice(world):
    chat = await world.start(proxy=True)
    endings, gate = [], Gate(Say("second"))
    world.proxy.on_event = lambda event: event["payload"]["type"] in ENDINGS and endings.append(event)
    world.proxy.rewrite_event = lambda event: [event, event]
    failing, following, last = chat.say("one", Fail(401, "bad key")), chat.say("two", gate), chat.say("3", Say("third"))
    await world.until(lambda: gate.reached)

    assert {event["payload"]["type"] for event in endings} == set(ENDINGS)
    await look_after(world, endings)
    gate.open()
    assert [await chat.settled(row) for row in (failing, following, last)] == ["failed", "processed", "processed"]
    assert ([text for text in chat.texts() if "in line" not in text], gate.reached) == (["second", "third"], 1)
    assert ["refused the login" in text for text in chat.texts("error")] == [True]


@pytest.mark.both_versions
async def test_a_providers_outage_is_retried_taken_over_or_waited_out(world):
    taken_over, distant = world.add_chat(), world.add_chat()
    brief = await world.start(
        rooms={taken_over.id: {"fallback_models": ["scripted/smart"]}}, approval_mode="auto_accept"
    )

    def only_the_fallback(request):
        return Say("by the fallback") if request.model == "smart" else Fail(503, "overloaded", retry_after=0.6)

    first = brief.say("go", Fail(429, "slow down", times=2, retry_after=1.5), Say("got through"))
    second = taken_over.say("go", bash("echo once >> steps"), only_the_fallback)
    third = distant.say("go", Fail(429, "quota spent", times=1, retry_after=600), Say("another model"))
    assert [await brief.settled(first), await taken_over.settled(second)] == ["processed"] * 2
    assert brief.texts() == ["The model's provider is not answering: slow down. OpenCode is retrying.", "got through"]
    assert "`scripted/smart` takes over" in taken_over.texts()[-2]
    assert (taken_over.texts()[-1], (world.project / "steps").read_text()) == ("by the fallback", "once\n")
    assert await taken_over.ask("and now?", lambda request: Say(request.model)) == "basic"

    await distant.hears("I will try again in 10 min")
    await world.restart(kill=True)
    assert "quota spent" in await distant.command("/status")
    await distant.command("/model scripted/smart")
    assert (await distant.settled(third), distant.texts()[-1]) == ("processed", "another model")
    assert len(set(taken_over.session_ids())) == len(set(distant.session_ids())) == 1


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
    made = [request for request in requests_to(world, "/session") if request.method == "POST"]
    assert (world.model.requests[-1].session_id, len(made)) == (old, 1)

    await world.api("DELETE", f"/session/{old}")
    row = chat.say("what was it?", Say("afresh"))
    assert await chat.settled(row) == "processed"
    notice, reply = chat.texts(after=row)
    [request] = world.requests(row)
    assert "starting a new one" in notice and reply == "afresh"
    assert "swordfish" in request.user_text and "noted" in request.user_text
    await world.until(lambda: chat.session_ids() == [old, request.session_id])
    assert old in await chat.command("/sessions")
