"""Finds the daemons that a command is meant for."""

import os
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from band_opencode.core.errors import FatalError, NeedsRoot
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


def _control_sockets(config: Path | None) -> list[Path]:
    """In the config's state folder, or else in that of the system units."""
    for state_dir in (find_state_dir(config, without_credentials(os.environ)), files.SYSTEM_STATE):
        try:
            if found := sockets_in(state_dir, control.KIND):
                return found
        except PermissionError:
            raise NeedsRoot(f"{state_dir} belongs to another user.") from None
    return []


def ask_each(
    config: Path | None, order: control.Order, timeout_s: float | None = control.ANSWER_TIMEOUT_S
) -> dict[Path, control.Answer]:
    """The answers of the daemons that are there, by socket."""
    answers = {}
    for path in _control_sockets(config):
        with suppress(*GONE):
            answers[path] = control.ask(path, order, timeout_s)
    return answers


def find_room(args: Namespace) -> tuple[Path, str, str]:
    """The daemon's socket, the agent and the room's id that `args.room` and `args.agent` mean."""
    answers = ask_each(args.config, control.FindRoom(args.room, args.agent))
    if not answers:
        raise NotRunning
    found = [(path, agent, room_id) for path, answer in answers.items() for agent, room_id in answer.rooms]
    if len(found) > 1:
        raise FatalError(
            f"Several agents are in that room. Choose with --agent: {', '.join(each[1] for each in found)}."
        )
    if found:
        return found[0]
    if error := next((answer.error for answer in answers.values() if answer.error), None):
        raise FatalError(error)
    raise NotRunning(f"No daemon is running agent {args.agent}.")
