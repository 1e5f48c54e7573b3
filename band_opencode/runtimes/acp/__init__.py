"""One `opencode acp` process for each room's session.

ACP carries the handshake, the choices, the prompt, its cancellation and the session's own permission answers. The rest
goes over the HTTP server inside the same process, through the code that the `serve` runtime uses.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp

from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.acp.launcher import Launcher
from band_opencode.runtimes.acp.pool import Pool
from band_opencode.runtimes.acp.runtime import AcpRuntime
from band_opencode.runtimes.protocol import RuntimeFactory


@asynccontextmanager
async def open_runtime(
    http: aiohttp.ClientSession,
    secrets: Secrets,
    environment: dict[str, str],
    folder: Path,
    max_processes: int,
    idle_timeout_s: float,
) -> AsyncIterator[RuntimeFactory]:
    launcher, pool = Launcher(http, secrets, environment, folder), Pool(max_processes, idle_timeout_s)
    try:
        yield partial(AcpRuntime, launcher, pool)
    finally:
        await pool.close()
