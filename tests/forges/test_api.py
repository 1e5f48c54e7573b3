"""The HTTP layer that all forges share, with no sockets."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest
from httpx import Response

from band_opencode.forges import api
from band_opencode.forges.api import Api, ForgeDown, ForgeRefused, TokenRefused, pause_asked_for

URL = "https://forge.invalid/api/v1"


def forge(answer):
    """Gives an `Api` whose requests go to `answer`, and the list of those requests."""
    requests = []

    def handle(request):
        requests.append(request)
        return answer(request)

    return Api(httpx.AsyncClient(transport=httpx.MockTransport(handle)), URL, "secret"), requests


@pytest.mark.parametrize(
    ("status", "headers", "message", "pause_s"),
    [
        (429, {}, "", 60),
        (429, {"retry-after": "7"}, "", 7),
        (429, {"retry-after": "999999"}, "", 3600),
        (429, {"retry-after": "Wed, 21 Oct 2026 07:28:00 GMT"}, "", 60),
        (429, {"ratelimit-remaining": "0", "ratelimit-reset": "1030"}, "", 30),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1090"}, "", 90),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "900"}, "", 1),
        (403, {"x-ratelimit-remaining": "9", "x-ratelimit-reset": "1090"}, "A secondary Rate Limit", 60),
        (403, {"x-ratelimit-remaining": "9", "x-ratelimit-reset": "1090"}, "Forbidden", None),
        (404, {"x-ratelimit-remaining": "0"}, "", None),
    ],
)
def test_the_pause_that_an_answer_asks_for(status, headers, message, pause_s):
    assert pause_asked_for(status, headers, message, now=1000) == pause_s


async def test_nothing_is_sent_during_a_pause(monkeypatch):
    now = 100
    monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=lambda: now, time=lambda: now))
    answers = [Response(429, headers={"Retry-After": "30"}), Response(200, json="again")]
    client, requests = forge(lambda _: answers.pop(0))
    for call in (client.get("/a"), client.get("/b"), client.send("POST", "/c", {}), client.end_of_log("/d")):
        with pytest.raises(ForgeDown, match="rate limit"):
            await call
        now += 7
    assert len(requests) == 1
    now = 130
    assert await client.get("/a") == "again"


@pytest.mark.parametrize(
    ("status", "problem"), [(401, TokenRefused), (403, ForgeRefused), (408, ForgeDown), (503, ForgeDown)]
)
async def test_what_a_status_means(status, problem):
    with pytest.raises(problem):
        await forge(lambda _: Response(status, text="<html>"))[0].get("/a")


async def test_a_refusal_gives_the_forges_reason():
    with pytest.raises(ForgeRefused, match="422: No commits") as refusal:
        await forge(lambda _: Response(422, json={"message": "No commits"}))[0].send("POST", "/pulls", {})
    assert refusal.value.code == "422"


async def test_a_silent_forge_is_down(monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT_S", 0)
    with pytest.raises(ForgeDown, match="timed out"):
        await forge(lambda _: asyncio.Event().wait())[0].get("/a")


async def test_an_answer_that_is_not_json_is_told_apart_from_an_empty_one():
    with pytest.raises(ForgeDown, match="not JSON"):
        await forge(lambda _: Response(200, text="<html>Sign in"))[0].get("/a")
    assert await forge(lambda _: Response(204))[0].send("POST", "/a", {}) is None


def tagged(request):
    if request.headers.get("If-None-Match") == '"1"':
        return Response(304)
    return Response(200, json=request.url.path, headers={"ETag": '"1"', "Link": "kept"})


async def test_an_unchanged_answer_comes_from_the_cache_with_its_headers():
    client, requests = forge(tagged)
    for page in (1, 1, 1, 2):
        answer, headers = await client.get_with_headers("/a", {"page": page})
        assert (answer, headers["Link"]) == ("/api/v1/a", "kept")
    assert ["If-None-Match" in each.headers for each in requests] == [False, True, True, False]


async def test_a_full_cache_forgets_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(api, "MAX_CACHED_BYTES", 5_000)  # two answers
    client, requests = forge(tagged)
    for name in "abacab":
        await client.get(f"/{name}")
    assert ["If-None-Match" in each.headers for each in requests] == [False, False, True, False, True, False]


async def test_an_answer_has_a_size_limit(monkeypatch):
    monkeypatch.setattr(api, "MAX_ANSWER_BYTES", 10)
    with pytest.raises(ForgeRefused, match="limit of 10 bytes"):
        await forge(lambda _: Response(200, json="x" * 9))[0].get("/a")


@pytest.mark.parametrize(
    ("pages", "headers"),
    [
        ([[1, 2], [3]], [{"Link": '<https://other.invalid>; rel="next"'}, {}]),
        ([[1, 2], [3]], [{"X-Total-Count": "3"}] * 2),
        ([[1, 2], [3], None], [{"X-Total-Count": "4"}] * 3),
    ],
    ids=["link", "total", "total too high"],
)
async def test_a_list_is_read_to_its_end_and_no_further(pages, headers):
    answers = [Response(200, json={"items": page}, headers=each) for page, each in zip(pages, headers, strict=True)]
    client, requests = forge(lambda _: answers.pop(0))
    assert await client.get_all("/a", {}, "items") == [1, 2, 3]
    assert [each.url for each in requests] == [f"{URL}/a?page={n + 1}" for n in range(len(pages))]


async def test_an_endless_list_is_refused():
    client, requests = forge(lambda _: Response(200, json=[1], headers={"Link": '<x>; rel="next"'}))
    with pytest.raises(ForgeRefused, match="pages"):
        await client.get_all("/a", {})
    assert len(requests) == api.MAX_PAGES


@pytest.mark.parametrize(
    ("target", "sent"),
    [
        ("https://forge.invalid/log", "Bearer secret"),
        ("https://store.invalid/log", None),
        ("https://forge.invalid:8443/log", None),
        ("http://forge.invalid/log", None),
    ],
)
async def test_the_token_follows_a_redirect_only_within_the_forge(target, sent):
    answers = [Response(302, headers={"Location": target}), Response(200, text="the log")]
    client, requests = forge(lambda _: answers.pop(0))
    assert await client.end_of_log("/a") == "the log"
    assert [each.headers.get("Authorization") for each in requests] == ["Bearer secret", sent]


async def test_a_redirected_post_is_no_success():
    client, requests = forge(lambda _: Response(301, headers={"Location": f"{URL}/moved"}))
    with pytest.raises(ForgeRefused, match="moved"):
        await client.send("POST", "/a", {})
    assert len(requests) == 1


async def test_a_long_log_gives_its_end_even_if_that_cuts_a_character(monkeypatch):
    async def pieces():
        for piece in ("start " * 9, "é the", " end"):
            yield piece.encode()

    monkeypatch.setattr(api, "MAX_LOG_BYTES", 9)
    assert await forge(lambda _: Response(200, content=pieces()))[0].end_of_log("/a") == "\ufffd the end"


@pytest.mark.parametrize("status", [404, 410])
async def test_an_expired_log_is_empty(status):
    assert await forge(lambda _: Response(status, text="Gone"))[0].end_of_log("/a") == ""
