"""Runs a program as OpenCode's user, the only one who may touch a work folder. No session or rule is involved."""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from band_opencode.core.jobs import Finished
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.programs import CLEAN_UP_TIMEOUT_S, ENVIRONMENT, check_arguments, lost_touch, timed_out
from band_opencode.opencode.v2.api import Location

MAX_OUTPUT_BYTES = 1_000_000
FIRST_POLL_S = 0.005
LONGEST_POLL_S = 0.25
KILLED = 137  # as a shell reports it

_IN_DIRECTORY = 'cd "$1" && shift && exec "$@"'


async def run(
    location: Location,
    argv: Sequence[str],
    timeout_s: float,
    *,
    directory: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> Finished:
    """It has no input, and is ended at the deadline or if this is cancelled."""
    check_arguments(argv)
    variables = (f"{key}={value}" for key, value in {**ENVIRONMENT, "TERM": "dumb", **(environment or {})}.items())
    line = shlex.join(["env", *variables, "sh", "-c", _IN_DIRECTORY, "sh", directory or location.directory, *argv])
    # OpenCode's own deadline is for when we are no longer there.
    shell = await location.send("POST", "/shell", {"command": line, "timeout": int((timeout_s + 1) * 1000)})
    path = route("shell", shell["id"])
    try:
        async with asyncio.timeout(timeout_s):
            return await _finish(location, path)
    except TimeoutError:
        raise timed_out(argv, timeout_s) from None
    except (Unreachable, NotFound) as error:
        raise lost_touch(argv) from error
    finally:
        with suppress(Problem):
            await location.send("DELETE", path, timeout=CLEAN_UP_TIMEOUT_S)


async def _finish(location: Location, path: str) -> Finished:
    wait_s = FIRST_POLL_S
    while (shell := await location.get(path))["status"] == "running":
        await asyncio.sleep(wait_s)
        wait_s = min(wait_s * 1.5, LONGEST_POLL_S)
    limit = str(MAX_OUTPUT_BYTES)
    page = await location.get(f"{path}/output", limit=limit)
    if is_cut := page["size"] > MAX_OUTPUT_BYTES:
        page = await location.get(f"{path}/output", limit=limit, cursor=str(page["size"] - MAX_OUTPUT_BYTES))
    return Finished(int(shell.get("exit", KILLED)), page["output"], is_cut)
