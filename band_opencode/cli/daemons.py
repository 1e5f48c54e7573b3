"""Finds the daemons that a command is meant for."""

import os
from pathlib import Path

from band_opencode.core.errors import FatalError
from band_opencode.ops import control
from band_opencode.ops.local_socket import sockets_in
from band_opencode.settings import files
from band_opencode.settings.document import find_state_dir
from band_opencode.settings.rereading import without_credentials

GONE = (ConnectionError, FileNotFoundError)


class NotRunning(FatalError):
    exit_code = 3  # as `systemctl status` exits

    def __init__(
        self, text: str = "No daemon is running. Start one with `band-opencode run`, or through systemd."
    ) -> None:
        super().__init__(text)


def control_sockets(config: Path | None) -> list[Path]:
    """In the config's state folder, or else in that of the system units."""
    for state_dir in (find_state_dir(config, without_credentials(os.environ)), files.SYSTEM_STATE):
        try:
            if found := sockets_in(state_dir, control.KIND):
                return found
        except PermissionError:
            raise FatalError(f"{state_dir} belongs to another user. Run this command with sudo.") from None
    return []
