"""Keeps each agent's Band tools registered in one directory of an OpenCode server, which can forget them."""

import asyncio
from abc import ABC, abstractmethod

import structlog

from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.http.wording import TOOLS_UNREACHABLE, plain
from band_opencode.runtimes.protocol import Json, ToolServer

log = structlog.get_logger()

MAX_SECRET_FILES = 10


class BaseProject(ABC):
    def __init__(self) -> None:
        self.running: dict[str, str] = {}  # session id to tool server name, for turns under way
        self._registered: dict[str, str] = {}  # tool server name to the URL that this process gave
        self._verified: set[str] = set()
        self._lock = asyncio.Lock()

    def invalidate(self) -> None:
        """OpenCode may have restarted or reloaded, so what is cached here must be read again."""
        self._verified.clear()

    def note_registered(self, tools: ToolServer, url: str) -> None:
        """OpenCode has been given this URL, over HTTP or ACP. It does not say which one it holds."""
        self._registered[tools.name] = url

    async def keep_tools(self, tools: ToolServer) -> None:
        """For a turn under way: check again only if OpenCode may have forgotten them."""
        if tools.name not in self._verified:
            await self._connect(tools)

    async def _connect(self, tools: ToolServer) -> None:
        url = await tools.url()
        if not await self._has(tools, url):
            async with self._lock:
                if not await self._has(tools, url):
                    _require_connected(await self._register(tools, url))
                    self.note_registered(tools, url)
                    log.info("band tools registered over http")
        self._verified.add(tools.name)

    async def _has(self, tools: ToolServer, url: str) -> bool:
        # Registering again kills calls in flight, so the last run's registration stands while its turns do.
        inherited = tools.inherited_url if tools.name in self.running.values() else None
        status = await self._status_of(tools)
        return status.get("status") == "connected" and self._registered.get(tools.name, inherited) == url

    @abstractmethod
    async def _status_of(self, tools: ToolServer) -> Json:
        """It has a `status`, and after a failure an `error`. It is empty if OpenCode does not know the server."""

    @abstractmethod
    async def _register(self, tools: ToolServer, url: str) -> Json:
        """Returns the new status."""


def _require_connected(status: Json) -> None:
    if status.get("status") != "connected":
        log.error("opencode could not connect to the band tools", cause=plain(str(status.get("error"))))
        raise Problem(TOOLS_UNREACHABLE)
