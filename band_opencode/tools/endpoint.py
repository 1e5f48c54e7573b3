"""Where OpenCode reaches the tools: one loopback address for the process, and one bearer token for each agent."""

import asyncio
import contextlib
import hashlib
import importlib
import socket
from typing import TYPE_CHECKING

import structlog

from band_opencode.net.listening import listen
from band_opencode.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from band_opencode.tools.mcp_server import McpServer

log = structlog.get_logger()

HOST = "127.0.0.1"


class ToolEndpoint:
    def __init__(self) -> None:
        self.server: McpServer | None = None
        self._toolboxes: dict[bytes, Toolbox] = {}
        self._changing = asyncio.Lock()

    def add(self, token: str, toolbox: Toolbox) -> None:
        self._toolboxes[_digest(token)] = toolbox

    def remove(self, token: str) -> None:
        self._toolboxes.pop(_digest(token), None)

    async def ensure(self, preferred_port: int | None = None) -> str:
        """The URL of a running server. It is started on first use, and one that died is replaced on a new port."""
        async with self._changing:
            if not self.server or not self.server.is_alive:
                self.server = await self._start(preferred_port)
            await self.server.wait_until_started()
            return f"http://{HOST}:{self.server.port}/mcp"

    async def close(self) -> None:
        async with self._changing:
            server, self.server = self.server, None
            if server:
                await server.stop()

    async def _start(self, preferred_port: int | None) -> "McpServer":
        # The MCP library takes 30 MB and half a second to load, which neither an idle daemon nor the loop should pay.
        module = await asyncio.to_thread(importlib.import_module, "band_opencode.tools.mcp_server")
        if dead := self.server:
            log.warning("replacing the tool endpoint", port=dead.port)
            await dead.stop()
        listener = _listen_elsewhere(dead.port) if dead else _listen_preferably(preferred_port or 0)
        server: McpServer = module.McpServer(listener, lambda token: self._toolboxes.get(_digest(token)))
        return server


def _digest(token: str) -> bytes:
    """Looking up a digest takes a time that says nothing about the token."""
    return hashlib.sha256(token.encode()).digest()


def _listen_preferably(port: int) -> socket.socket:
    with contextlib.suppress(OSError, OverflowError):
        return listen(HOST, port)
    return listen(HOST, 0)


def _listen_elsewhere(old_port: int) -> socket.socket:
    listener = listen(HOST, 0)
    if listener.getsockname()[1] != old_port:
        return listener
    with listener:
        return listen(HOST, 0)
