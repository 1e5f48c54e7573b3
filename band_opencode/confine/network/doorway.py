"""Hands the bridge the ports to serve on a command's loopback, runs its sandbox, and says what was refused.

    doorway.py SOCKET ADDRESS:PORT[,ADDRESS:PORT...] PROGRAM [ARGUMENT...]

It starts with every command, so it imports only modules written in C, which load at once.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys


def main(path: str, addresses: str, command: list[str]) -> int:
    bridge = _socket.socket(_socket.AF_UNIX)
    folder, _, name = path.rpartition("/")
    try:
        bridge.connect(f"/proc/self/fd/{posix.open(folder, posix.O_PATH)}/{name}")  # the path itself may be too long
    except (
        FileNotFoundError,
        ConnectionRefusedError,
    ):  # no proxy is running, as under `doctor`, so there is no network
        return _run(command)
    _hand_over(bridge, addresses.split(","))
    exit_code = _run(command)
    try:
        bridge.shutdown(_socket.SHUT_WR)
        while refusals := bridge.recv(65536):
            posix.write(2, refusals)
    except OSError:
        pass
    return exit_code


def _hand_over(bridge: _socket.socket, addresses: list[str]) -> None:
    listeners = [_socket.socket() for _ in addresses]
    for listener, address in zip(listeners, addresses, strict=True):
        host, _, port = address.partition(":")
        listener.bind((host, int(port)))
        listener.listen(1024)
    numbers = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
    bridge.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    for listener in listeners:
        listener.close()


def _run(command: list[str]) -> int:
    """It gets the variables and signals that it would have had without Python, which changes both."""
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        environment = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry)
    if libraries := environment.pop(b"LD_LIBRARY_PATH").partition(b":")[2]:  # the first folder is for this Python
        environment[b"LD_LIBRARY_PATH"] = libraries
    for name in [name[:-1] for name in environment if name.endswith(b"+")]:
        environment[name] = (environment.get(name, b"") + b" " + environment.pop(name + b"+")).strip()
    pid = posix.posix_spawn(command[0], command, environment, setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ))
    exit_code = posix.waitstatus_to_exitcode(posix.waitpid(pid, 0)[1])
    return exit_code if exit_code >= 0 else 128 - exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
