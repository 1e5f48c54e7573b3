import asyncio

from starlette.responses import PlainTextResponse

from band_opencode.net import hosting
from band_opencode.net.listening import listen


async def test_a_public_listener_ends_idle_connections_and_still_answers(monkeypatch):
    monkeypatch.setattr(hosting, "MAX_IDLE_CONNECTIONS", 2)
    monkeypatch.setattr(hosting, "MAX_IDLE_S", 600)
    address = (listener := listen("127.0.0.1", 0)).getsockname()

    async def is_ended(reader):
        try:
            return await reader.read() == b""
        except ConnectionResetError:
            return True

    async with hosting.serving(PlainTextResponse("hello"), listener, is_public=True), asyncio.timeout(30):
        connections = [await asyncio.open_connection(*address) for _ in range(3)]
        assert await is_ended(connections[0][0])
        connections[1][1].write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert (await connections[1][0].read()).endswith(b"hello")  # to its end, so the connection was closed

        monkeypatch.setattr(hosting, "MAX_IDLE_S", 0.05)
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"POST / HTTP/1.1\r\n")
        assert await is_ended(reader)
