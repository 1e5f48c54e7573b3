"""Everything that lets an operator, systemd or Prometheus see the running daemon."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import structlog

from band_opencode.core.status import DaemonStatus
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.status_socket import serve_status
from band_opencode.ops.summary import status_line
from band_opencode.tasks import Tasks

log = structlog.get_logger()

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
        stack.callback(notify, "STOPPING=1")
        if is_supervised():
            notify("READY=1", f"STATUS={status_line(status())}")
            tasks = Tasks()
            stack.push_async_callback(tasks.close)
            tasks.supervise("systemd reports", lambda: _report_to_systemd(status))
        yield


async def _report_to_systemd(status: Callable[[], DaemonStatus]) -> None:
    """The watchdog is fed while the event loop turns and the daemon can describe itself, whatever its links do."""
    timeout_s = watchdog_timeout_s()
    while True:
        await asyncio.sleep(min(REPORT_INTERVAL_S, timeout_s / 3) if timeout_s else REPORT_INTERVAL_S)
        notify(f"STATUS={status_line(status())}", *(["WATCHDOG=1"] if timeout_s else []))


def is_supervised() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify(*assignments: str) -> None:
    """Does nothing outside a `Type=notify` unit, and never blocks."""
    if not is_supervised():
        return
    address = os.environ["NOTIFY_SOCKET"]
    if address.startswith("@"):
        address = "\0" + address[1:]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto("\n".join(assignments).encode(), address)
    except OSError as error:
        log.warning("systemd could not be notified", error=error)


def watchdog_timeout_s() -> float | None:
    """How long systemd waits for a sign of life from this process."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return None
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 or None
