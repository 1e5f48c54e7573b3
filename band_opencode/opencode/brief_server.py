"""An `opencode serve` of our own account, for as long as it takes to ask it something."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.private_server import PrivateServer
from band_opencode.opencode.process.starting import START_TIMEOUT_S, until_it_answers
from band_opencode.opencode.serving import Endpoint
from band_opencode.tasks import Tasks


@asynccontextmanager
async def brief_server(connections: Connections, environment: dict[str, str]) -> AsyncIterator[Endpoint]:
    private, tasks = PrivateServer(environment), Tasks()

    async def run() -> None:
        await private.run_once()

    exited = tasks.spawn(run())
    try:
        endpoint = Endpoint(connections, private.url, private.username, private.password)
        with suppress(Problem):  # it has answered, and the caller reports what is wrong with that
            if not await until_it_answers(endpoint.detect, exited.done):
                failure = "exited as it started" if exited.done() else f"did not start in {START_TIMEOUT_S} s"
                raise SetupError(f"OpenCode {failure}. Run `opencode serve` by hand to see why.")
        yield endpoint
    finally:
        await tasks.close()
