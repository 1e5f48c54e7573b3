"""Everything that lets an operator, systemd or Prometheus see the running daemon."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from band_opencode.background.tasks import Tasks
from band_opencode.core.status import DaemonStatus
from band_opencode.ops import notify
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.status_socket import serve_status
from band_opencode.ops.summary import status_line

REPORT_INTERVAL_S = 5


@asynccontextmanager
async def monitor(
    *, state_dir: Path, listen: str | None, status: Callable[[], DaemonStatus], metrics: Metrics
) -> AsyncIterator[None]:
    """Entering tells systemd that the daemon is ready; leaving, that it is stopping."""
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serve_status(state_dir, status))
        if listen:
            from band_opencode.ops.health import serve_health  # most daemons never pay for its imports

            await stack.enter_async_context(serve_health(listen, status, metrics))
        stack.callback(notify.notify, "STOPPING=1")
        if notify.is_supervised():
            notify.notify("READY=1", f"STATUS={status_line(status())}")
            tasks = Tasks()
            stack.push_async_callback(tasks.close)
            tasks.supervise("systemd reports", lambda: _report_to_systemd(status))
        yield


async def _report_to_systemd(status: Callable[[], DaemonStatus]) -> None:
    """The watchdog is fed while the event loop turns and the daemon can describe itself, whatever its links do."""
    timeout_s = notify.watchdog_timeout_s()
    while True:
        await asyncio.sleep(min(REPORT_INTERVAL_S, timeout_s / 3) if timeout_s else REPORT_INTERVAL_S)
        notify.notify(f"STATUS={status_line(status())}", *(["WATCHDOG=1"] if timeout_s else []))
