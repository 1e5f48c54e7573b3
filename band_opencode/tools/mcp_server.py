"""The endpoint's HTTP server on one port, in the running event loop."""

import asyncio
import socket
from collections.abc import Callable

from band_opencode.net.hosting import serving
from band_opencode.tasks import supervise
from band_opencode.tools.mcp_app import open_app
from band_opencode.tools.toolbox import Toolbox

START_TIMEOUT_S = 10


class McpServer:
    def __init__(self, listener: socket.socket, toolbox_for: Callable[[str], Toolbox | None]) -> None:
        self.port: int = listener.getsockname()[1]
        self.listener = listener
        self._toolbox_for = toolbox_for
        self._is_serving = asyncio.Event()
        self.task = asyncio.create_task(supervise("tool endpoint", self._serve))
        self.task.add_done_callback(lambda _: listener.close())

    @property
    def is_alive(self) -> bool:
        return not self.task.done() and not self.task.cancelling() and self.listener.fileno() != -1

    async def wait_until_started(self) -> None:
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                await self._is_serving.wait()
        except TimeoutError:
            raise OSError("The tool endpoint could not be started") from None

    async def stop(self) -> None:
        """Calls in flight are cut."""
        self.task.cancel()
        await asyncio.wait([self.task])

    async def _serve(self) -> None:
        # It serves on a copy of the listener, so that the port outlives a crash. Running turns know no other.
        with self.listener.dup() as listener:
            async with open_app(self._toolbox_for) as app, serving(app, listener):
                self._is_serving.set()
                try:
                    await asyncio.Event().wait()
                finally:
                    self._is_serving.clear()
