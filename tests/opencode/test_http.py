"""Calls and the event stream, against answers that a real OpenCode cannot be made to give."""

import asyncio
import json
import tracemalloc
from contextlib import aclosing, asynccontextmanager

import pytest
from structlog.testing import capture_logs

from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.opencode import client as api_module
from band_opencode.opencode import stream as stream_module
from band_opencode.opencode.client import NoAnswer, TooLarge, route
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.v1.api import Api, Instance
from band_opencode.opencode.v1.stream import EventStream
from tests.support.raw_http import BROKEN_ANSWERS, RawServer, response, until

STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


@asynccontextmanager
async def serving(answers):
    async with RawServer(answers) as server, aclosing(Connections()) as connections:
        yield server, Instance(Api(connections, server.url, "opencode", "password"), "/a b/100%")


@asynccontextmanager
async def listening(answer):
    events = []
    async with serving({"/global/event": answer}) as (server, instance):
        stream = EventStream(instance.api, lambda type, properties, _: events.append((type, properties["text"])))
        task = asyncio.create_task(stream.run())
        try:
            yield server, events
        finally:
            task.cancel()
            await asyncio.wait([task])


def event(type, text_as_json):
    return f'data: {{"payload":{{"type":"{type}","properties":{{"text":"{text_as_json}"}}}}}}\n\n'.encode()


async def test_a_call_goes_straight_to_the_server_with_its_text_intact(monkeypatch):
    async with RawServer({}) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with serving({"/x": response(200, b'"half \\ud83d"')}) as (server, instance):
            assert await instance.post("/x", {"text": "\ud83d é"}) == "half ?"
    assert (server.paths, proxy.paths) == (["/global/health", "/x"], [])
    assert server.requests[1].query == "directory=%252Fa%2520b%252F100%2525"
    assert json.loads(server.requests[1].body) == {"text": "\ud83d é"}


async def test_a_redirect_an_oversized_answer_and_an_overlong_id_are_problems(monkeypatch):
    monkeypatch.setattr(api_module, "MAX_RESPONSE_BYTES", 100)
    answers = {"/moved": response(307, headers="Location: /global/health\r\n"), "/big": response(200, b"1" * 101)}
    async with serving(answers) as (_, instance):
        with pytest.raises(Problem, match="answered 307"):
            await instance.get("/moved")
        with pytest.raises(TooLarge):
            await instance.get("/big")
        with pytest.raises(Problem, match="could not make that request"):
            await instance.get(route("session", "s" * 100_000))


async def test_the_deadline_covers_the_body_and_the_next_call_probes_first():
    async with serving({"/stalls": response(200)[:-1], "/x": response(200)}) as (server, instance):
        with pytest.raises(Unreachable):
            await instance.post("/stalls", timeout=0.2)
        await instance.get("/x")
    assert server.paths == ["/global/health", "/stalls", "/global/health", "/x"]


async def test_calls_that_hang_hold_up_no_other():
    async with serving({"/hangs": b"", "/x": response(200)}) as (server, instance):
        await instance.api.health()
        hanging = [asyncio.create_task(instance.get("/hangs")) for _ in range(150)]
        await until(lambda: server.paths.count("/hangs") == len(hanging))
        assert await instance.get("/x") == {}
        for task in hanging:
            task.cancel()
        await until(lambda: len(server.connections) == 1)


async def test_idle_connections_are_closed(monkeypatch):
    monkeypatch.setattr("band_opencode.opencode.connections.KEEP_ALIVE_S", 0.05)
    async with serving({"/x": response(200)}) as (server, instance):
        await asyncio.gather(*(instance.get("/x") for _ in range(10)))
        await until(lambda: not server.connections)


@pytest.mark.parametrize("answer", BROKEN_ANSWERS.values(), ids=BROKEN_ANSWERS)
async def test_a_broken_answer_is_no_answer_and_a_post_is_not_repeated(answer):
    async with serving({"/x": answer}) as (server, instance):
        call = asyncio.create_task(instance.post("/x"))
        await until(lambda: "/x" in server.paths)
        server.hang_up()
        with pytest.raises(NoAnswer):
            await call
    assert server.paths == ["/global/health", "/x"]


async def test_a_call_that_is_cancelled_at_any_step_ends():
    async with serving({"/hangs": b""}) as (_, instance):
        await instance.api.health()
        for steps in range(40):
            call = asyncio.create_task(instance.get("/hangs"))
            for _ in range(steps):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call], timeout=10)
            assert call.cancelled(), steps


async def test_a_cancelled_caller_does_not_hang_up_on_a_route_that_loads():
    async with serving({"/config/providers": b"", "/hangs": b""}) as (server, instance):
        await instance.api.health()
        for path in ("/config/providers", "/hangs"):
            call = asyncio.create_task(instance.get(path))
            await until(lambda path=path: path in server.paths)
            call.cancel()
            await asyncio.wait([call])
        await until(lambda: len(server.connections) < 2)
        assert len(server.connections) == 1


async def test_of_the_deltas_that_arrive_together_each_session_has_one_passed_on():
    def delta(session_id, text):
        properties = {"sessionID": session_id, "text": text}
        return f"data: {json.dumps({'payload': {'type': 'message.part.delta', 'properties': properties}})}\n\n".encode()

    sent = [delta("ses_a", "a1"), delta("ses_b", "b1"), delta("ses_a", "a2"), event("other", "kept")]
    async with listening(STREAM_HEAD + b"".join(sent)) as (_, events):
        await until(lambda: ("other", "kept") in events)
    assert [text for _, text in events] == ["a1", "b1", "kept"]


async def test_events_arrive_whole_past_damage_and_an_oversized_one(monkeypatch):
    monkeypatch.setattr(stream_module, "MAX_EVENT_BYTES", 1000)
    sent = [
        event("a", "one\u2028two\u2029three\x85four"),
        event("session.diff", "skipped"),
        b": a comment\n\ndata: not JSON\n\n",
        event("oversized", "x" * 300_000),
        event("b", "half \\ud83d").replace(b"\n", b"\r\n"),
    ]
    async with listening(STREAM_HEAD + b"".join(sent)) as (server, events):
        await until(lambda: len(events) == 2)
    assert events == [("a", "one\u2028two\u2029three\x85four"), ("b", "half ?")]
    assert server.paths == ["/global/event"]


async def test_an_oversized_event_is_not_kept_in_memory_and_may_end_between_two_chunks():
    async def chunks():
        for _ in range(50):
            yield b"data: " + b"x" * 1_000_000 + b"\n"
        for chunk in (b"\ndata: next\n", b"\n"):
            yield chunk

    tracemalloc.start()
    try:
        kept = [event async for events in stream_module._drop_oversized(chunks()) for event in events]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept == [b"data: next"]
    assert peak < 4 * stream_module.MAX_EVENT_BYTES


@pytest.mark.parametrize(
    ("answer", "limit"), [(b"", "PROBE_TIMEOUT_S"), (STREAM_HEAD, "MAX_SILENCE_S")], ids=["unanswered", "silent"]
)
async def test_a_stream_that_says_nothing_is_opened_again(answer, limit, monkeypatch):
    monkeypatch.setattr(stream_module, limit, 0.1)
    monkeypatch.setattr(stream_module, "LONGEST_RECONNECT_DELAY_S", 0)
    async with listening(answer) as (server, _):
        await until(lambda: len(server.requests) > 1)


async def test_a_web_page_is_not_taken_for_the_event_stream():
    page = response(200, b"<!doctype html>", headers="Content-Type: text/html\r\n")
    with capture_logs() as logs:
        async with listening(page) as (server, _):
            await until(lambda: len(server.paths) >= 3)
    assert [entry.get("cause") for entry in logs] == ["the answer is not an event stream"]
