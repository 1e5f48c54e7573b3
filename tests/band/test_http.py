"""Answers that the stand-in never gives, but a proxy or a gateway in front of Band may."""

import asyncio
import gzip
from contextlib import asynccontextmanager

import pytest

from band_opencode.band import rest as rest_module
from band_opencode.band.errors import Unavailable
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from tests.support.raw_http import BROKEN_ANSWERS, CHUNKED, RawServer, response, until

ODD_ANSWERS = {
    "bare line feeds": response(200).replace(b"\r", b""),
    "a folded header": response(200, headers="Via: one,\r\n two\r\n"),
    "a control character in a header": response(200, headers="Via: a\x01b\r\n"),
    "the length twice": response(200, headers="Content-Length: 2\r\n"),
    "a length and chunks": CHUNKED[:-2] + b"Content-Length: 2\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
    "a space after a chunk's size": CHUNKED + b"2 \r\n{}\r\n0\r\n\r\n",
    "an interim answer first": b"HTTP/1.1 103 X\r\n\r\n" + response(200),
}


@asynccontextmanager
async def answering(answer, key="key"):
    async with RawServer({"/api/v1/agent/x": answer}) as server, open_session() as session:
        yield server, lambda: BandRest(session, server.url, key).request("POST", "x")


@pytest.mark.parametrize("answer", ODD_ANSWERS.values(), ids=ODD_ANSWERS)
async def test_an_odd_answer_is_taken(answer):
    async with answering(answer) as (_, post):
        assert await post() == {}


@pytest.mark.parametrize("answer", BROKEN_ANSWERS.values(), ids=BROKEN_ANSWERS)
async def test_after_a_broken_answer_the_request_may_be_done_and_is_not_repeated(answer):
    async with answering(answer) as (server, post):
        call = asyncio.create_task(post())
        await until(lambda: server.requests)
        server.hang_up()
        with pytest.raises(Unavailable) as error:
            await call
    assert (error.value.maybe_done, len(server.requests)) == (True, 1)


async def test_the_size_limit_counts_the_bytes_after_decompression(monkeypatch):
    monkeypatch.setattr(rest_module, "MAX_RESPONSE_BYTES", 1000)
    async with answering(response(200, gzip.compress(b" " * 1001), "Content-Encoding: gzip\r\n")) as (_, post):
        with pytest.raises(Unavailable, match="too large"):
            await post()


async def test_a_key_with_a_line_break_is_neither_sent_nor_quoted():
    async with answering(response(200), key="secret\r\nOther: 1") as (server, post):
        with pytest.raises(Unavailable) as error:
            await post()
    assert ("secret" in str(error.value), server.requests) == (False, [])


async def test_a_call_that_is_cancelled_at_any_step_ends():
    async with answering(b"") as (_, post):
        for steps in range(40):
            call = asyncio.create_task(post())
            for _ in range(steps):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call], timeout=10)
            assert call.cancelled(), steps
