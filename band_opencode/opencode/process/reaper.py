"""Runs a program, and ends it and all that it started when its owner lets go or dies.

    python reaper.py LIFELINE_FD PROGRAM [ARGUMENT...]

The owner holds the other end of the lifeline, a pipe, so even SIGKILL closes it. OpenCode gives each command a process
group of its own and leaves it running when it is killed; Linux hands such orphans to this process.
It is run as a script, and stays small by using only the standard library.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

GRACE_S = 1
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
IS_LINUX = sys.platform == "linux"


def main(lifeline: int, command: list[str]) -> int:
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    child = subprocess.Popen(command, preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL))
    signal.signal(signal.SIGTERM, lambda *_: _send(child.pid, signal.SIGTERM))
    threading.Thread(target=_end_with_owner, args=(lifeline, child.pid), daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    while _has_children() and (orphans := [pid for pid in _children() if _send(pid, signal.SIGKILL)]):
        for pid in orphans:
            os.waitpid(pid, 0)  # its own children are ours next
    exit_code = os.waitstatus_to_exitcode(ended[1])
    return exit_code if exit_code >= 0 else 128 - exit_code


def _end_with_owner(lifeline: int, pid: int) -> None:
    os.read(lifeline, 1)
    if not IS_LINUX:
        time.sleep(GRACE_S)  # `opencode acp` ends its own commands when its input closes
    _send(pid, signal.SIGTERM)
    time.sleep(GRACE_S)
    _send(pid, signal.SIGKILL)


def _has_children() -> bool:
    """Most programs leave none, and listing them takes a look at every process of the host."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def _children() -> list[int]:
    children = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(folder.name))
    return children


def _send(pid: int, number: signal.Signals) -> bool:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _prctl(option: int, value: int) -> None:
    if IS_LINUX:
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
