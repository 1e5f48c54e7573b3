"""A running guest, used as its operator. It has no network: SSH over a serial line carries commands and ports.

Its kernel is User-Mode Linux, which needs no KVM and does not emulate the processor. Emulated, OpenCode takes so long
to start that the bridge's deadlines pass.
"""

import asyncio
import os
import signal
import socket
import time
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from contextlib import closing, suppress

from tests.vm.image import OPERATOR

BOOT_TIMEOUT_S = 300
KERNEL_OPTIONS = "mem=3G ubd0=disk root=/dev/ubda rw uml_dir=. con=null con0=null,fd:1 ssl=null quiet"


class Guest:
    def __init__(self, folder, ports):
        """`folder` holds what `image.build` made. `ports` on our loopback appear on the guest's."""
        self._folder, self._ports = folder, ports
        self._processes = []

    async def boot(self):
        ours, theirs = socket.socketpair()
        our_echo, their_echo = socket.socketpair()
        lines = (theirs.fileno(), their_echo.fileno())
        # The guest uses one at a time, and each of its system calls is far slower if it has to wake another.
        one_processor = max(os.sched_getaffinity(0))
        with theirs, their_echo, (self._folder / "console.log").open("ab") as console:
            kernel = await asyncio.create_subprocess_exec(
                *("taskset", "--cpu-list", str(one_processor)),
                *("linux.uml", *KERNEL_OPTIONS.split(), f"ssl0=fd:{lines[0]}", f"ssl1=fd:{lines[1]}"),
                cwd=self._folder,
                stdin=DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=lines,
                start_new_session=True,
            )
        self._processes.append(kernel)
        async with asyncio.timeout(BOOT_TIMEOUT_S):
            from_guest, to_guest = await asyncio.open_connection(sock=ours)
            assert await from_guest.readline() == b"ready\n", (self._folder / "console.log").read_text()
            await self._log_in(from_guest, to_guest, our_echo)

    async def cut_power(self):
        """Whatever the guest's kernel has not written to its disk is lost."""
        while self._processes:
            process = self._processes.pop(0)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def run(self, command, *, code=0, answers=(), stdin=None):
        """Returns its output. `answers` are pairs of a prompt and what to type at it, on a terminal."""
        started, output = time.monotonic(), b""
        line = f'PATH="$HOME/.local/bin:$PATH"; {command}'  # as a login shell has it
        process = await self._ssh("-tt" if answers else "-T", "guest", line, stderr=STDOUT)
        for prompt, answer in answers:
            output += await process.stdout.readuntil(prompt.encode())
            process.stdin.write(f"{answer}\n".encode())
        output = (output + (await process.communicate((stdin or "").encode()))[0]).decode(errors="replace")
        print(f"$ {command}    # {time.monotonic() - started:.0f} s\n{output}", flush=True)
        assert code is None or process.returncode == code, output
        return output

    async def _log_in(self, from_guest, to_guest, echo):
        """This one connection carries the forwarded ports and every later command."""

        async def relay(from_ssh, to_ssh):
            await asyncio.gather(_feed(from_ssh, to_guest, echo), _copy(from_guest, to_ssh))

        (self._folder / "ssh.sock").unlink(missing_ok=True)
        forwards = [f"-R127.0.0.1:{port}:127.0.0.1:{port}" for port in self._ports]
        with closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as listener:
            self._ssh_port = listener.sockets[0].getsockname()[1]
            login = await self._ssh("-M", *forwards, "guest", "echo ready; cat", stderr=DEVNULL)
            self._processes.append(login)
            assert await login.stdout.readline() == b"ready\n"

    def _ssh(self, *arguments, stderr):
        options = {
            "HostName": "127.0.0.1",
            "Port": self._ssh_port,
            "User": OPERATOR,
            "IdentityFile": "key",
            "IdentityAgent": "none",
            "BatchMode": "yes",
            "ControlPath": "ssh.sock",
            "LogLevel": "ERROR",
            "UserKnownHostsFile": "known_hosts",
            "StrictHostKeyChecking": "accept-new",
        }
        return asyncio.create_subprocess_exec(
            *("ssh", "-F", "none", *(f"-o{name}={value}" for name, value in options.items()), *arguments),
            cwd=self._folder,
            stdin=PIPE,
            stdout=PIPE,
            stderr=stderr,
            start_new_session=True,
        )


async def _feed(reader, writer, echo_socket):
    """The serial line stops for good if its 4 KB buffer fills. So the guest echoes what it reads, on a second line."""
    echo, unused = await asyncio.open_connection(sock=echo_socket)
    with closing(writer), closing(unused), suppress(OSError, asyncio.IncompleteReadError):
        while data := await reader.read(2048):
            writer.write(data)
            await echo.readexactly(len(data))


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
