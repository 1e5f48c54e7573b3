"""TCP sockets for `hosting` to serve on. Opening one does not load the web server."""

import errno
import socket
from contextlib import ExitStack

from band_opencode.core.errors import SetupError


def listen(host: str, port: int, family: socket.AddressFamily = socket.AF_INET) -> socket.socket:
    listener = socket.create_server((host, port), family=family)
    # asyncio turns on TCP_NODELAY only for sockets that name their protocol.
    return socket.socket(proto=socket.IPPROTO_TCP, fileno=listener.detach())


def listen_at(address: str, setting: str) -> list[socket.socket]:
    """`address` is the `host:port` that the operator gave as `setting`."""
    host, _, port = address.rpartition(":")
    try:
        return listen_on_all(host.strip("[]"), int(port))
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {address}: {error.strerror}. Give this daemon an address of its own, with {setting}."
        ) from None


def listen_on_all(host: str, port: int) -> list[socket.socket]:
    """One socket for each address that `host` stands for."""
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    listeners, unavailable = [], None
    with ExitStack() as opened:
        for family, address in {(family, str(address[0])) for family, _, _, _, address in found}:
            try:
                listeners.append(opened.enter_context(listen(address, port, family)))
            except OSError as error:
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):  # as where IPv6 is off
                    raise
                unavailable = error
        if unavailable and not listeners:
            raise unavailable
        opened.pop_all()
    return listeners
