import asyncio
import ssl
from contextlib import aclosing

import httpx
import pytest

from band_opencode.background import http_connection
from band_opencode.background.http_connection import HttpConnection
from tests.support.raw_http import RawServer, response, until

CHUNKED = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
async def connection():
    async with aclosing(HttpConnection(ssl.create_default_context, keep_alive_s=60)) as connection:
        yield connection


def start(connection, server, path="/", **options):
    return connection.handle_async_request(httpx.Request("POST", server.url + path, **options))


async def fetch(connection, server, path="/", **options):
    async with aclosing(await start(connection, server, path, **options)) as answer:
        return await answer.aread()


async def test_it_is_kept_for_the_same_server_only(connection):
    async with RawServer({"/": response(200, b"one")}) as one, RawServer({"/": response(200, b"two")}) as two:
        assert await fetch(connection, one, content=b"a body") == b"one"
        kept = set(one.connections)
        assert (await fetch(connection, one), one.connections) == (b"one", kept)
        assert await fetch(connection, two) == b"two"
        assert [request.body for request in one.requests] == [b"a body", b""]


async def test_one_that_has_been_idle_too_long_is_replaced():
    async with RawServer({"/": response(200)}) as server, aclosing(HttpConnection(None, keep_alive_s=0)) as connection:
        await fetch(connection, server)
        first = set(server.connections)
        await fetch(connection, server)
        assert server.connections - first


@pytest.mark.parametrize("misstep", ["hangs up", "speaks unasked", "says too much", "is not heard out"])
async def test_the_next_request_gets_its_own_answer_after_a_server(connection, misstep):
    first = response(200, b"first") + (response(200, b"stray") if misstep == "says too much" else b"")
    async with RawServer({"/first": first, "/": response(200, b"second")}) as server:
        answer = await start(connection, server, "/first")
        (writer,) = server.connections
        await (answer.aclose() if misstep == "is not heard out" else answer.aread())
        if misstep == "hangs up":
            writer.write_eof()
        elif misstep == "speaks unasked":
            writer.write(response(408, b"stray"))
        await until(lambda: not server.connections)
        assert await fetch(connection, server) == b"second"


@pytest.mark.parametrize(
    ("sent", "hangs_up"),
    [
        (b"", True),
        (response(200, b"cut short")[:-1], True),
        (CHUNKED + b"1\r\na\r\n", True),
        (b"not HTTP\r\n\r\n", False),
        (b"HTTP/1.1 200 X\r\nLong: " + b"x" * 2 * http_connection.MAX_HEAD_BYTES, False),
    ],
    ids=["nothing", "short body", "short stream", "garbage", "endless header"],
)
async def test_a_broken_answer_is_an_error_and_the_request_is_not_repeated(connection, sent, hangs_up):
    async with RawServer({"/": sent}) as server:
        fetching = asyncio.create_task(fetch(connection, server))
        await until(lambda: server.requests)
        if hangs_up:
            next(iter(server.connections)).write_eof()
        with pytest.raises(httpx.RemoteProtocolError):
            await fetching
        assert server.paths == ["/"]


async def test_a_body_may_end_with_the_connection_and_follow_an_interim_answer(connection):
    async with RawServer({"/": b"HTTP/1.1 103 X\r\n\r\nHTTP/1.1 200 X\r\n\r\nall of it"}) as server:
        answer = await start(connection, server)
        next(iter(server.connections)).write_eof()
        assert (answer.status_code, await answer.aread()) == (200, b"all of it")


async def test_a_slow_reader_holds_the_sender_back_and_gets_everything(connection):
    body = b"x" * 30_000_000
    async with RawServer({"/": response(200, body)}) as server:
        pieces = []
        async for piece in (await start(connection, server)).aiter_raw():
            pieces.append(piece)
            for _ in range(10):
                await asyncio.sleep(0)
        assert b"".join(pieces) == body
        assert max(map(len, pieces)) <= 3 * http_connection.MAX_UNREAD_BYTES


async def test_silence_has_a_limit(connection):
    async with RawServer({"/": CHUNKED}) as server:
        with pytest.raises(httpx.ReadTimeout):
            await fetch(connection, server, extensions={"timeout": {"read": 0.05}})
        await until(lambda: not server.connections)


async def test_a_header_cannot_carry_another_and_is_not_quoted_in_the_error(connection):
    async with RawServer({"/": response(200)}) as server:
        with pytest.raises(httpx.LocalProtocolError) as error:
            await fetch(connection, server, headers={"Key": "secret\r\nOther: 1"})
        assert ("secret" in str(error.value), server.requests) == (False, [])
