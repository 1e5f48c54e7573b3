"""`attach`: open OpenCode's terminal on a room's session."""

import os
import subprocess
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from band_opencode.cli.daemons import GONE, NotRunning, find_room
from band_opencode.core.errors import FatalError
from band_opencode.core.jobs import SessionAddress
from band_opencode.opencode.process.launching import NOT_INSTALLED, find_opencode, installed_major
from band_opencode.ops import control

LOCATE_TIMEOUT_S = 90  # OpenCode may have to start, and load the project
KEEP_ALIVE_S = 20
# The model can write to the project, and the terminal runs as the operator, so it must load no code from there.
_NO_PROJECT_CODE = {"OPENCODE_PURE": "1", "OPENCODE_DISABLE_PROJECT_CONFIG": "1"}


def run(args: Namespace) -> int:
    if (program := find_opencode(os.environ)) is None:
        raise FatalError(NOT_INSTALLED)
    path, agent, room_id = find_room(args)
    order = control.Locate(agent, room_id)
    address = _locate(path, order)
    command = [program, "attach", address.url, "--dir", address.directory, "--session", address.session_id]
    if (installed_major(os.environ) or 1) > 1:
        command = [program, "--server", address.url, "--session", address.session_id]
    with subprocess.Popen(command, env=_environment(address)) as terminal:
        while not _ends_within(terminal, KEEP_ALIVE_S) and _is_still_there(path, order, address):
            pass
    return terminal.returncode


def _locate(path: Path, order: control.Locate) -> SessionAddress:
    try:
        answer = control.ask(path, order, LOCATE_TIMEOUT_S)
    except GONE:
        raise NotRunning from None
    if answer.address is None:
        raise FatalError(answer.error)
    return answer.address


def _environment(address: SessionAddress) -> dict[str, str]:
    """Unlike a command line, it is hidden from other users."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BAND_")}
    login = {"OPENCODE_SERVER_USERNAME": address.username, "OPENCODE_SERVER_PASSWORD": address.password or ""}
    inherited.pop("OPENCODE_PASSWORD", None)  # OpenCode 2 would prefer it
    return inherited | _NO_PROJECT_CODE | login


def _ends_within(terminal: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        terminal.wait(seconds)
    return terminal.returncode is not None


def _is_still_there(path: Path, order: control.Locate, address: SessionAddress) -> bool:
    try:
        return _locate(path, order) == address
    except FatalError:
        return False
