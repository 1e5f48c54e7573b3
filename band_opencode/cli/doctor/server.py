"""A server started for the checks, and how a server's failures are put in a finding."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from band_opencode.background.tasks import Tasks
from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.http.client import NoAnswer, Refused, WrongVersion
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.process.private_server import PrivateServer
from band_opencode.runtimes.serving import Endpoint

START_TIMEOUT_S = 30
PROBE_TIMEOUT_S = 0.3  # a request that arrives just as the port opens is never answered


def cause_of(problem: Problem) -> str:
    """A `Problem`'s own words are meant for a room."""
    if isinstance(problem, NoAnswer):
        return problem.cause
    status = str(problem.status) if isinstance(problem, Refused) else problem.code
    return "its answer is not OpenCode's" if status in (None, "200") else f"it answered {status}"


@asynccontextmanager
async def private_server(connections: Connections, environment: dict[str, str]) -> AsyncIterator[Endpoint]:
    private, tasks = PrivateServer(environment), Tasks()
    tasks.supervise("opencode serve", private.run)
    try:
        endpoint = Endpoint(connections, private.url, private.username, private.password)
        await _until_listening(endpoint)
        yield endpoint
    finally:
        await tasks.close()


async def _until_listening(endpoint: Endpoint) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(START_TIMEOUT_S):
            while True:
                with suppress(Problem):
                    with suppress(WrongVersion):  # it is listening, and the checks report that
                        await endpoint.detect(PROBE_TIMEOUT_S)
                    return
                await asyncio.sleep(0.1)
    raise SetupError(f"OpenCode did not start in {START_TIMEOUT_S} s. Run `opencode serve` by hand to see why.")
