"""A stage for each way to run OpenCode. The `opencode` on PATH is the one that runs."""

import asyncio
from contextlib import AsyncExitStack, suppress
from urllib.parse import quote

import psutil

from band_opencode.standins.opencode import OpenCodeServer, opencode_environment
from band_opencode.standins.proxy import FaultProxy
from benchmarks.chaos.stage import Stage

MAX_ACP_PROCESSES = 3  # each takes 500 MB


class ServeStage(Stage):
    """One shared server, behind a proxy."""

    async def provide_opencode(self, stack: AsyncExitStack) -> dict[str, str]:
        self.opencode_lock = asyncio.Lock()
        self.opencode = await stack.enter_async_context(OpenCodeServer(self.home, self.model.base_url))
        self.proxy = await stack.enter_async_context(FaultProxy(self.opencode.url))
        self.config["opencode"] = {"base_url": self.proxy.url}
        async with self.opencode.client() as client:
            self.is_on_version_2 = "json" in (await client.get("/api/info")).headers["Content-Type"]
        return self.opencode.environment

    async def call_opencode(self, method: str, path: str) -> int:
        async with self.opencode.client() as client:
            response = await client.request(method, path, params={"directory": quote(str(self.project), safe="")})
        return response.status_code


class AcpStage(Stage):
    """A process for each room, which ends with the daemon."""

    opencode_ends_with_bridge = True

    async def provide_opencode(self, stack: AsyncExitStack) -> dict[str, str]:
        self.config["defaults"]["runtime"] = "acp"
        self.config["acp"] = {"max_processes": MAX_ACP_PROCESSES}
        return opencode_environment(self.home, self.model.base_url)

    def processes(self) -> list[psutil.Process]:
        return _descendants(self.daemon.pid, "opencode") if self.daemon.pid else []

    def processes_in_a_command(self) -> list[psutil.Process]:
        return [process for process in self.processes() if _descendants(process.pid, "sleep")]


def _descendants(pid: int, name: str) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [child for child in psutil.Process(pid).children(recursive=True) if child.name().startswith(name)]
    return []


STAGES: dict[str, type[Stage]] = {"serve": ServeStage, "acp": AcpStage}
