import asyncio
import gzip
import time
from datetime import datetime
from email.utils import formatdate

import pytest
from httpx import URL
from starlette.responses import JSONResponse, RedirectResponse, Response

from band_opencode.band import http as http_module
from band_opencode.band import rest as rest_module
from band_opencode.band.errors import KeyRefused, Refused, RoomFull, RoomStopped, Unavailable, wait_seconds
from band_opencode.band.http import choose_proxy, open_session
from band_opencode.band.rest import BandRest
from band_opencode.core.model.chat import Identity, Person, without_address
from band_opencode.standins.hosting import Host


async def outstanding(world, **options):
    return [each async for each in world.rest.outstanding(world.room.id, world.agent.id, **options)]


def post(world):
    return world.rest.post_message(world.room.id, "hello", [world.ada.id])


async def test_identity_and_roster(world):
    me = Person(world.agent.id, "Coder", "ada/coder", is_agent=True)
    world.agent.tasks = False
    assert await world.rest.me() == Identity(me, world.ada.id, has_files=True, has_tasks=False)
    assert await world.rest.participants(world.room.id) == (Person(world.ada.id, "Ada", "ada"), me)


async def test_rooms_come_from_every_page(world):
    rooms = [world.room, *(world.band.add_room(world.agent) for _ in range(250))]
    assert list(await world.rest.rooms()) == [room.id for room in rooms]


async def test_rooms_are_paged_to_the_end_without_a_page_count(world):
    world.band.faults.fail("GET", "/chats$", 200, body={"data": [{"id": "a"}]})
    world.band.faults.fail("GET", "/chats$", 200, times=None, body={"data": [{"id": "b"}]})
    assert list(await world.rest.rooms()) == ["a", "b"]


async def test_the_backlog_is_read_lazily_and_survives_being_settled_meanwhile(world):
    rows = [world.say(f"m{number}") for number in range(120)]
    seen = []
    async for delivery in world.rest.outstanding(world.room.id, world.agent.id):
        if not seen:
            assert world.band.faults.request_count == 1
            await world.rest.claim(world.room.id, delivery.message.id)
            await world.rest.settle(world.room.id, delivery.message.id, None)
        seen.append(delivery.message.id)
    assert seen == [row.id for row in rows]


async def test_recent_messages_cost_only_the_pages_that_hold_them(world):
    rows = [world.say(f"m{number}") for number in range(100)]
    for number, row in enumerate(rows):
        row.inserted_at = f"2026-01-01T00:00:00.{number:03}Z"
    found = await outstanding(world, newer_than=datetime.fromisoformat(rows[75].inserted_at).timestamp())
    assert [each.message.id for each in found] == [row.id for row in rows[75:]]
    assert world.band.faults.request_count == 2


async def test_a_delivery_from_claim_to_settle(world):
    room, row = world.room.id, world.say("hi")
    assert await world.rest.has_next(room)
    await world.rest.claim(room, row.id)
    await world.rest.settle(room, row.id, " ")
    assert [(without_address(each.message.text), each.failed) for each in await outstanding(world)] == [("hi", True)]
    await world.rest.claim(room, row.id)
    assert [each.failed for each in await outstanding(world)] == [False]
    await world.rest.settle(room, row.id, None)
    await world.rest.settle(room, row.id, None)
    assert world.band.status(row, world.agent) == "processed"
    assert not await world.rest.has_next(room)
    with pytest.raises(Refused):
        await world.rest.settle(room, "unknown", None)


async def test_odd_rows_do_not_spoil_their_page(world):
    good = world.say("fine").to_json()
    odd = good | {"id": "odd", "content": "SURROGATE", "metadata": None, "attachments": [{}], "sender_type": "Bot"}
    page = JSONResponse({"data": [None, good | {"content": 5}, odd, good]}).body.decode()
    world.band.faults.fail("GET", "/messages$", 200, body=page.replace("SURROGATE", r"a\ud800b \ud83d\ude00"))
    first, second = [each.message for each in await outstanding(world)]
    assert (first.text, first.sender.is_agent, second.id) == ("a\ufffdb 😀", True, good["id"])


async def test_a_cursor_that_leads_nowhere_is_an_error(world):
    page = {"data": [], "metadata": {"has_more": True, "next_cursor": "same"}}
    world.band.faults.fail("GET", "/messages$", 200, times=None, body=page)
    with pytest.raises(Unavailable):
        await outstanding(world)
    assert world.band.faults.request_count == 2


async def test_posts_and_files_appear_in_the_context(world):
    room, ada = world.room.id, world.ada.id
    file = await world.rest.upload(room, "naïve\r\n.txt", b"content", "text/plain")
    message_id = await world.rest.post_message(room, "see \ud800", [ada, ada], [file.id])
    event_id = await world.rest.post_event(room, "task", "noted", {"key": 1})
    message, event = (await world.rest.context_page(room, None)).rows
    assert (message.id, message.attachments, file.name) == (message_id, (file,), "na_ve__.txt")
    assert (event.id, event.type, event.metadata) == (event_id, "task", {"key": 1})
    assert await world.rest.download(room, file.id, 7) == b"content"
    with pytest.raises(Refused, match="larger than 6"):
        await world.rest.download(room, file.id, 6)


@pytest.mark.parametrize(
    ("report", "activity"),
    [
        ((True, "tool_call", "run tests ✓"), {"kind": "tool_call", "name": "run_tests_"}),
        ((True, "tool_call", None), {"kind": "tool_call", "name": "tool"}),
        ((True, "permission", "bash"), {"kind": "permission"}),
        ((False,), None),
    ],
)
async def test_activity_is_made_acceptable(world, report, activity):
    world.band.faults.fail("POST", "/activity$", 500)
    await world.rest.report_activity(world.room.id, *report)
    await world.rest.report_activity(world.room.id, *report)
    assert world.band.activity[world.agent.id, world.room.id].get("activity") == activity


async def test_a_stopped_room_is_recognised_by_every_call(world):
    room, row = world.room.id, world.say("hi")
    world.band.control(world.agent, "stop", world.room)
    for call in (post(world), world.rest.claim(room, row.id), world.rest.settle(room, row.id, None)):
        with pytest.raises(RoomStopped):
            await call


async def test_refusals_give_their_reason(world):
    with pytest.raises(Refused, match="/message/content can't be blank") as blank:
        await world.rest.post_message(world.room.id, " ", [world.ada.id])
    world.band.leave(world.room, world.ada)
    with pytest.raises(Refused) as gone:
        await post(world)
    assert (blank.value.is_about_mentions, gone.value.is_about_mentions) == (False, True)
    world.band.revoke_key(world.agent)
    with pytest.raises(KeyRefused):
        await world.rest.me()


@pytest.mark.parametrize(
    ("status", "body", "maybe_done"),
    [(502, "<html>", True), (408, None, True), (429, None, False), (200, "<html>", True), (201, {"data": {}}, True)],
)
async def test_passing_trouble_says_whether_the_post_may_have_landed(world, status, body, maybe_done):
    world.band.faults.fail("POST", "/messages$", status, body=body)
    with pytest.raises(Unavailable) as error:
        await post(world)
    assert (error.value.maybe_done, world.band.faults.request_count) == (maybe_done, 1)


async def test_a_lost_receipt_is_not_retried_and_a_refused_connection_did_nothing(world):
    await world.rest.me()
    world.band.faults.lose_response("POST", "/messages$")
    with pytest.raises(Unavailable) as lost:
        await post(world)
    await world.band.go_down()
    with pytest.raises(Unavailable) as down:
        await post(world)
    assert (lost.value.maybe_done, down.value.maybe_done, len(world.room.rows)) == (True, False, 1)
    assert "127.0.0.1" not in f"{lost.value} {down.value}"


async def test_answers_have_a_deadline_and_a_size_limit(world, monkeypatch):
    monkeypatch.setattr(rest_module, "MAX_RESPONSE_BYTES", 10)
    with pytest.raises(Unavailable, match="too large"):
        await world.rest.me()
    monkeypatch.setattr(rest_module, "REQUEST_TIMEOUT_S", 0.05)
    world.band.faults.hold("POST", "/messages$")
    with pytest.raises(Unavailable, match="did not answer") as error:
        await post(world)
    assert error.value.maybe_done


@pytest.mark.parametrize(("asked", "wait"), [(120, 120), (99_999, 3600), (None, 90)])
async def test_nothing_is_sent_during_a_pause_that_band_asked_for(world, asked, wait, monkeypatch):
    monkeypatch.setattr("band_opencode.band.rest.UNSTATED_PAUSE_S", 90)
    world.band.faults.fail("GET", "/me$", 429, retry_after=asked)
    with pytest.raises(Unavailable):
        await world.rest.me()
    with pytest.raises(Unavailable) as error:
        await post(world)
    assert (error.value.maybe_done, world.band.faults.request_count) == (False, 1)
    assert error.value.retry_after == pytest.approx(wait, abs=30)


async def test_calls_resume_after_the_pause(world):
    world.band.faults.fail("GET", "/me$", 429, retry_after=0.02)
    with pytest.raises(Unavailable) as error:
        await world.rest.me()
    await asyncio.sleep(error.value.retry_after + 0.005)
    assert await post(world) == world.room.rows[0].id


@pytest.mark.parametrize("reset", ["90", "2000000090"])
async def test_a_rate_limits_reset_is_a_pause_by_bands_clock(world, reset):
    headers = {"X-RateLimit-Reset": reset, "Date": formatdate(2_000_000_000, usegmt=True)}
    world.band.faults.fail("GET", "/me$", 429, headers=headers)
    with pytest.raises(Unavailable) as error:
        await world.rest.me()
    assert error.value.retry_after == 90


async def test_an_answer_that_denies_success_is_none(world):
    row = world.say("hi")
    world.band.faults.fail("POST", "", 200, times=3, body={"data": {"id": "x", "success": False}})
    for call in (post(world), world.rest.claim(world.room.id, row.id), world.rest.settle(world.room.id, row.id, None)):
        with pytest.raises(Unavailable, match="did not succeed"):
            await call


async def test_only_a_posts_limit_is_a_full_room(world):
    world.band.faults.fail("POST", "", 403, times=2, body={"error": {"code": "limit_reached"}})
    with pytest.raises(RoomFull):
        await post(world)
    with pytest.raises(Refused):
        await world.rest.claim(world.room.id, "any")


async def test_recent_messages_are_found_on_a_server_that_lists_oldest_first(world):
    rows = [world.say("hi").to_json() | {"inserted_at": f"2026-01-0{day}T00:00:00Z"} for day in range(1, 5)]
    world.band.faults.fail("GET", "/messages$", 200, body={"data": rows})
    found = await outstanding(world, newer_than=datetime.fromisoformat(rows[2]["inserted_at"]).timestamp())
    assert [each.message.id for each in found] == [row["id"] for row in rows[2:]]


async def test_bands_clock_is_known_from_one_answer_and_follows_a_jump_of_the_hosts(world, monkeypatch):
    await world.rest.me()
    assert world.rest.clock.ahead_s() == 0
    world.band.clock_ahead_s = -30
    await world.rest.me()
    assert world.rest.clock.ahead_s() == pytest.approx(-30, abs=3)
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() - 3600)
    assert world.rest.clock.ahead_s() == pytest.approx(3570, abs=3)


def test_retry_after_in_all_its_forms():
    assert wait_seconds(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, abs=30)
    assert [wait_seconds(value) for value in ("2.5", -1, "nan", "soon", [])] == [2.5, 0, None, None, None]
    assert wait_seconds(None) is None


async def test_errors_hold_no_key_and_no_url(world):
    body = {"error": "bad_key", "message": f"{world.agent.api_key} failed at\nhttps://band.invalid/x " + "y" * 999}
    world.band.faults.fail("GET", "/me$", 400, body=body)
    with pytest.raises(Refused, match=r"^Band answered 400 bad_key: \[secret\] failed at \[link\] y{1,300}$"):
        await world.rest.me()


@pytest.mark.parametrize("id", ["..", ".", "", "../me", "a/b", "a?x=1", "a#b", "%2e%2e", "a b\n"])
async def test_an_id_stays_in_its_segment(world, id):
    with pytest.raises(Refused):
        await world.rest.participants(id)
    for request in world.band.faults.requests:
        assert (request.path, request.query) == (f"/api/v1/agent/chats/{id}/participants", "")


async def test_the_key_does_not_follow_a_redirect(world):
    async with Host(RedirectResponse(f"{world.band.rest_url}/api/v1/agent/me")) as front:
        with pytest.raises(Unavailable, match="redirects"):
            await BandRest(world.session, front.url, world.agent.api_key).me()
    assert world.band.faults.request_count == 0


async def test_band_traffic_uses_the_proxy_and_loopback_does_not(world, monkeypatch):
    seen = []

    async def proxy(scope, receive, send):
        seen.append(dict(scope["headers"]))
        await JSONResponse({"data": []})(scope, receive, send)

    async with Host(proxy) as host:
        monkeypatch.setenv("http_proxy", f"http://user:pass@127.0.0.1:{host.port}")
        monkeypatch.setenv("no_proxy", "")
        async with open_session() as session:
            assert list(await BandRest(session, "http://band.invalid", "key").rooms()) == []
            assert list(await BandRest(session, world.band.rest_url, world.agent.api_key).rooms()) == [world.room.id]
    assert [(each[b"host"], each[b"proxy-authorization"]) for each in seen] == [
        (b"band.invalid", b"Basic dXNlcjpwYXNz")
    ]


@pytest.mark.parametrize(
    ("url", "proxied"),
    [("wss://band.invalid", True), ("https://a.inner.invalid", False), ("https://[::1]", False), ("http://b", False)],
)
def test_the_choice_of_proxy(url, proxied):
    proxy = choose_proxy(URL(url), {"https": "proxy.invalid:3128", "no": "inner.invalid"})
    assert proxy == ("http://proxy.invalid:3128" if proxied else None)


@pytest.mark.parametrize(
    "proxy", ["socks5://127.0.0.1:{port}", "ftp://127.0.0.1:{port}", "http://127.0.0.1:port", "127.0.0.1:99999"]
)
async def test_a_proxy_that_cannot_be_used_sends_nothing(world, monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy.format(port=URL(world.band.rest_url).port))
    monkeypatch.setenv("no_proxy", "")
    async with open_session() as session:
        with pytest.raises(Unavailable, match="ProxyError") as error:
            await BandRest(session, "http://band.invalid", "key").me()
    assert (error.value.maybe_done, world.band.faults.request_count) == (False, 0)


async def test_an_address_that_cannot_be_sent_is_refused(world):
    with pytest.raises(Refused, match="not valid"):
        await world.rest.participants("x" * 100_000)


async def test_a_stalled_agent_leaves_connections_for_the_others(world, monkeypatch):
    monkeypatch.setattr(http_module, "MAX_CONNECTIONS", 3)
    monkeypatch.setattr(rest_module, "MAX_REQUESTS_AT_ONCE", 2)
    hold = world.band.faults.hold("GET", "/chats$")
    async with open_session() as session:
        stalled, other = (BandRest(session, world.band.rest_url, world.agent.api_key) for _ in range(2))
        calls = asyncio.gather(*(stalled.rooms() for _ in range(5)))
        await world.band.until(lambda: hold.waiting == 2)
        assert (await other.me()).person.id == world.agent.id

        monkeypatch.setattr(rest_module, "REQUEST_TIMEOUT_S", 0.05)
        with pytest.raises(Unavailable) as never_sent:
            await stalled.me()
        assert not never_sent.value.maybe_done
        hold.release()
        assert await calls == [{world.room.id: ""}] * 5


async def test_agents_share_a_connection_until_it_is_idle_and_never_a_cookie(world):
    seen = []

    async def band(scope, receive, send):
        seen.append((scope["client"], dict(scope["headers"]).get(b"cookie")))
        headers = {"Set-Cookie": "who=first", "Content-Encoding": "gzip"}
        await Response(gzip.compress(b'{"data": []}'), headers=headers)(scope, receive, send)

    async with Host(band) as host:
        for idle_s in (60, 0, 0):
            assert list(await BandRest(world.session, host.url, "key").rooms()) == []
            await world.session.close_idle(for_s=idle_s)
    (first, second, third), cookies = zip(*seen, strict=True)
    assert first == second != third
    assert not any(cookies)


async def test_an_agent_counts_as_throttled_for_a_while_after_a_429(world, monkeypatch):
    for status in (503, 429):
        assert not world.rest.is_throttled()
        world.band.faults.fail("GET", "/me$", status, retry_after=0.001)
        with pytest.raises(Unavailable):
            await world.rest.me()
    assert world.rest.is_throttled()
    monkeypatch.setattr("band_opencode.band.rest.THROTTLED_FOR_S", -1)
    assert not world.rest.is_throttled()
