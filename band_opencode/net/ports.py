"""A loopback port for a server that has to be told its port before it starts."""

import socket
import sys
import weakref


class ReservedPort:
    """While this object lives, Linux gives the port to nobody who asks for any free one.

    The port is bound but not listened on, so a server that names it can take it, as often as it restarts.
    """

    def __init__(self) -> None:
        holder = socket.socket()
        weakref.finalize(self, holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.number: int = holder.getsockname()[1]
        self.address = f"127.0.0.1:{self.number}"
        if sys.platform != "linux":  # other systems would keep the server out too
            holder.close()
