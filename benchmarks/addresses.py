"""A loopback address for a listener that has to be named in a config before it starts."""

from band_opencode.net.ports import ReservedPort

_kept_until_exit: list[ReservedPort] = []


def free_address() -> str:
    _kept_until_exit.append(port := ReservedPort())
    return port.address
