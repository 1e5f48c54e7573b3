"""The real daemon in a process of its own, forked from one that has already imported it.

Imports take most of the CPU time of a daemon that lives for one test. The demo, chaos and the command's own tests
start it afresh.
"""

import asyncio
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from band_opencode.cli import main
from band_opencode.standins.daemon import DaemonProcess

WARM_UP = "tests.support.warm_daemon"

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload([WARM_UP])


class ForkedDaemon(DaemonProcess):
    async def start(self, *flags):
        if (extra := self.environment.get("PYTHONPATH")) and Path(extra, "band_opencode").exists():  # another release
            await super().start(*flags)
            return
        self.write_config()
        ours, theirs = _forkserver.Pipe(duplex=False)
        with ours, theirs:
            self._process = Child(["run", "--config", str(self.config_path), *flags], self, theirs)
            pipe = os.fdopen(os.dup(ours.fileno()), "rb")
        output = asyncio.StreamReader(limit=2**22)
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), pipe)
        self._reader = asyncio.create_task(self._read(output))


class Child:
    """As much of `asyncio.subprocess.Process` as `DaemonProcess` uses."""

    def __init__(self, argv, daemon, output):
        arguments = (argv, daemon.environment, daemon.config_path.parent, output)
        self._process = _forkserver.Process(target=_run_command, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        while self.returncode is None:  # noqa: ASYNC110 (its output has ended, so this is a moment)
            await asyncio.sleep(0.005)
        return self.returncode


def _run_command(argv, environment, directory, output):
    import_module(WARM_UP)  # done already, unless it failed, which the fork server keeps to itself
    os.setsid()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    if extra := environment.get("PYTHONPATH"):
        sys.path.insert(0, extra)
    with output:
        # The old streams remember being pytest's capture files, and would seek in the pipe.
        sys.stdout, sys.stderr = (os.fdopen(os.dup2(output.fileno(), fd), "w", 1, "utf-8") for fd in (1, 2))
    sys.exit(main(argv))
