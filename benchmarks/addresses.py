"""A loopback address for a listener that has to be named in a config before it starts."""

import socket


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
