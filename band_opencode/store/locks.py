"""Keeps an agent from running twice on one host. The kernel releases both locks when their process dies."""

import errno
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

from band_opencode.core.errors import SetupError, StorageError


@contextmanager
def lock_state(state_dir: Path, name: str) -> Iterator[None]:
    """One process for each state file."""
    holder = state_dir / f"{name}.pid"
    with ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(state_dir / f"{name}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            holder.touch(mode=0o600)
            holder.write_text(str(os.getpid()))
        except BlockingIOError:
            raise _already_running(name, holder.read_text() if holder.exists() else "") from None
        except OSError as error:
            raise _cannot_use(state_dir, error) from error
        yield


def _cannot_use(state_dir: Path, error: OSError) -> StorageError | SetupError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # unlike a bad setting, this can pass
        return StorageError(f"Cannot write in {state_dir} ({error.strerror}). Free some disk space.")
    return SetupError(f"Cannot use the state folder {state_dir} ({error.strerror}). Check `state_dir`.")


@contextmanager
def lock_key(name: str, api_key: str) -> Iterator[None]:
    """One process for each Band key, whatever its user, config or state folder. Linux only."""
    if sys.platform != "linux":
        yield
        return
    address = b"\0band-opencode-" + sha256(b"lock:" + api_key.encode()).hexdigest().encode()
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(address)
        except OSError:
            lock.setblocking(False)
            is_known = lock.connect_ex(address) == 0
            (pid,) = struct.unpack("i", lock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
            raise _already_running(name, str(pid) if is_known else "") from None
        lock.listen(1024)
        yield


def _already_running(name: str, pid: str) -> SetupError:
    holder = f"process {pid}" if pid else "another process"
    return SetupError(f"Agent {name} is already running on this host: {holder} holds its lock. Stop that one first.")
