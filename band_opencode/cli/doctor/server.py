"""The OpenCode server that the checks talk to: the shared one, or one started for the occasion."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import aiohttp

from band_opencode.core.errors import SetupError
from band_opencode.runtimes.process.private_server import PrivateServer

REQUEST_TIMEOUT_S = 30
START_TIMEOUT_S = 30
PROBE_TIMEOUT_S = 0.3  # a request that arrives just as the port opens is never answered


class NoAnswer(Exception):
    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Server:
    session: aiohttp.ClientSession
    url: str
    username: str
    password: str | None = field(repr=False)

    async def call(
        self, route: str, directory: str | None = None, body: object = None, timeout: float = REQUEST_TIMEOUT_S
    ) -> Any:
        """A GET, or a POST if there is a body."""
        headers = {"x-opencode-directory": quote(directory, safe="")} if directory else {}
        if self.password:
            headers["Authorization"] = "Basic " + b64encode(f"{self.username}:{self.password}".encode()).decode()
        try:
            async with self.session.request(
                "GET" if body is None else "POST",
                self.url + route,
                json=body,
                headers=headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                if response.status != 200:
                    raise NoAnswer(f"it answered {response.status}", response.status)
                return await response.json()
        except TimeoutError:
            raise NoAnswer(f"no answer in {timeout:g} s") from None
        except (aiohttp.ContentTypeError, ValueError):
            raise NoAnswer("its answer is not OpenCode's") from None
        except aiohttp.ClientError:
            raise NoAnswer("no connection") from None


@asynccontextmanager
async def private_server(session: aiohttp.ClientSession, environment: dict[str, str]) -> AsyncIterator[Server]:
    private = PrivateServer(environment)
    running = asyncio.create_task(private.run())
    try:
        server = Server(session, private.url, private.username, private.password)
        await _until_listening(server)
        yield server
    finally:
        running.cancel()
        await asyncio.wait([running])


async def _until_listening(server: Server) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(START_TIMEOUT_S):
            while True:
                with suppress(NoAnswer):
                    await server.call("/global/health", timeout=PROBE_TIMEOUT_S)
                    return
                await asyncio.sleep(0.1)
    raise SetupError(f"OpenCode did not start in {START_TIMEOUT_S} s. Run `opencode serve` by hand to see why.")
