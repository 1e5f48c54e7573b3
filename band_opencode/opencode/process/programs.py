"""Runs a program as our own child. That is OpenCode's user wherever the bridge starts OpenCode itself."""

import asyncio
from collections.abc import Mapping

from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.problems import TimedOut
from band_opencode.core.output.text import code
from band_opencode.opencode.process.launching import guarded

MAX_OUTPUT_BYTES = 1_000_000

_IN_DIRECTORY = 'exec >&2; cd "$1" && shift && exec "$@"'


async def run(job: RunProgram, environment: Mapping[str, str]) -> Finished:
    """It is ended at the deadline, or if this is cancelled."""
    command, kept, size = ("sh", "-c", _IN_DIRECTORY, "sh", job.directory, *job.argv), b"", 0
    try:
        async with (
            asyncio.timeout(job.timeout_s),
            guarded(command, {**environment, **job.environment}, stdio=asyncio.subprocess.DEVNULL) as process,
        ):
            assert process.stderr
            while chunk := await process.stderr.read(65536):
                kept, size = (kept + chunk)[-MAX_OUTPUT_BYTES:], size + len(chunk)
            return Finished(await process.wait(), kept.decode(errors="replace"), size > len(kept))
    except TimeoutError:
        raise TimedOut(f"{code(job.argv[0])} did not finish in {job.timeout_s:g} s, so I stopped it.") from None
