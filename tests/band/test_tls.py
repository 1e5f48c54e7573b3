"""Band behind TLS and an HTTPS proxy, as a company network has it."""

import asyncio
import contextlib
import ssl

import pytest
from httpx import URL

from band_opencode.band.errors import Unavailable
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.band.upgrade import open_websocket
from tests.support.tls import HOST, pipe, self_signed


@pytest.fixture
def certificate(tmp_path):
    return self_signed(tmp_path)


@pytest.fixture
async def tunnels(world, certificate, monkeypatch):
    """What the proxy was asked for. It ends TLS itself and passes the rest to the stand-in."""
    asked, tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with contextlib.suppress(OSError):
            await writer.start_tls(tls)
            from_band, to_band = await asyncio.open_connection("127.0.0.1", URL(world.band.rest_url).port)
            await asyncio.gather(pipe(reader, to_band), pipe(from_band, writer))

    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("https_proxy", f"http://user:pass@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        yield asked


def sign_in(session, world):
    return BandRest(session, f"https://{HOST}", world.agent.api_key).me()


def connect(session, world):
    return open_websocket(session, f"wss://{HOST}{URL(world.band.ws_url).path}?vsn=2.0.0", world.agent.api_key)


async def test_calls_and_the_socket_use_the_proxy_and_the_named_certificates(world, tunnels, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    async with open_session() as session, await connect(session, world):
        assert (await sign_in(session, world)).person.id == world.agent.id
        assert world.band.sockets.connected(world.agent)
    assert len(tunnels) == 2
    for asked in tunnels:
        assert asked.startswith(f"CONNECT {HOST}:443 ") and "Basic dXNlcjpwYXNz" in asked
        assert world.agent.api_key not in asked


@pytest.mark.parametrize("call", [sign_in, connect])
async def test_an_unknown_certificate_is_sent_nothing(world, tunnels, call):
    async with open_session() as session:
        with pytest.raises(Unavailable, match="cannot be reached") as error:
            await call(session, world)
    assert (len(tunnels), error.value.maybe_done, world.band.faults.request_count) == (1, False, 0)


@pytest.mark.parametrize(
    ("host", "is_trusted", "is_accepted"),
    [("localhost", True, True), ("localhost", False, False), ("127.0.0.1", True, False)],
)
async def test_without_a_proxy_the_certificate_must_be_trusted_and_name_the_host(
    world, certificate, monkeypatch, host, is_trusted, is_accepted
):
    tls, connections = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(certificate)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    async def relay(reader, writer):
        connections.append(writer)
        from_band, to_band = await asyncio.open_connection("127.0.0.1", URL(world.band.rest_url).port)
        await asyncio.gather(pipe(reader, to_band), pipe(from_band, writer))

    with contextlib.closing(await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)) as server:
        async with open_session() as session:
            rest = BandRest(session, f"https://{host}:{server.sockets[0].getsockname()[1]}", world.agent.api_key)
            if is_accepted:
                assert (await rest.me(), len(connections)) == (await rest.me(), 1)
                connections[0].transport.abort()
                await connections[0].wait_closed()
                assert (await rest.me()).person.id == world.agent.id
            else:
                with pytest.raises(Unavailable, match="cannot be reached") as error:
                    await rest.me()
                assert (error.value.maybe_done, world.band.faults.request_count) == (False, 0)
