"""A server started for the checks, and how a server's failures are put in a finding."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from band_opencode.background.tasks import Tasks
from band_opencode.core.errors import SetupError
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.http.client import NoAnswer, Refused
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.process.private_server import PrivateServer
from band_opencode.runtimes.process.starting import START_TIMEOUT_S, until_it_answers
from band_opencode.runtimes.serving import Endpoint


def cause_of(problem: Problem) -> str:
    """A `Problem`'s own words are meant for a room."""
    if isinstance(problem, NoAnswer):
        return problem.cause
    status = str(problem.status) if isinstance(problem, Refused) else problem.code
    return "its answer is not OpenCode's" if status in (None, "200") else f"it answered {status}"


@asynccontextmanager
async def private_server(connections: Connections, environment: dict[str, str]) -> AsyncIterator[Endpoint]:
    private, tasks = PrivateServer(environment), Tasks()

    async def run() -> None:
        await private.run_once()

    exited = tasks.spawn(run())
    try:
        endpoint = Endpoint(connections, private.url, private.username, private.password)
        with suppress(Problem):  # it has answered, and the checks report what is wrong with that
            if not await until_it_answers(endpoint.detect, exited.done):
                failure = "exited as it started" if exited.done() else f"did not start in {START_TIMEOUT_S} s"
                raise SetupError(f"OpenCode {failure}. Run `opencode serve` by hand to see why.")
        yield endpoint
    finally:
        await tasks.close()
