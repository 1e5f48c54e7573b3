"""systemd's notification protocol: one datagram for each message."""

import os
import socket

import structlog

log = structlog.get_logger()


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
