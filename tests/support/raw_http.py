"""A loopback server that answers with fixed bytes, for what OpenCode or the Band stand-in cannot be made to send."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass


def response(status, body=b"{}", headers=""):
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


CHUNKED = b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n"
BROKEN_ANSWERS = {  # once the server has hung up
    "nothing": b"",
    "short body": response(200)[:-1],
    "short stream": CHUNKED + b"2\r\n{}\r\n",
    "bad chunk": CHUNKED + b"2\r\n{}\r\nnot a size\r\n",
    "garbage": b"not HTTP\r\n\r\n",
    "endless header": b"HTTP/1.1 200 X\r\nLong: " + b"x" * 200_000,
}


async def until(is_true):
    async with asyncio.timeout(20):
        while not is_true():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@dataclass
class Request:
    path: str
    query: str
    body: bytes


class RawServer:
    """`answers` maps a path to the bytes that are sent for it. The connection then stays open."""

    def __init__(self, answers):
        self.answers = {"/global/health": response(200)} | answers
        self.requests = []
        self.connections = set()

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def hang_up(self):
        for writer in self.connections:
            writer.close()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self.connections:
            writer.transport.abort()
        await until(lambda: not self.connections)

    async def _serve(self, reader, writer):
        self.connections.add(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                length = re.search(r"content-length: (\d+)", head, re.IGNORECASE)
                path, _, query = head.split()[1].partition("?")
                self.requests.append(Request(path, query, await reader.readexactly(int(length[1]) if length else 0)))
                writer.write(self.answers[path])
        self.connections.remove(writer)
        writer.close()
