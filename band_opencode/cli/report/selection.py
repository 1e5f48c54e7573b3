"""What `--since`, `--agent` and `--room` select."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from band_opencode.bridge.titles import folded
from band_opencode.cli.sudo import with_sudo
from band_opencode.core.errors import FatalError, NeedsRoot
from band_opencode.core.model.usage import DAY_S
from band_opencode.settings import files
from band_opencode.settings.document import find_state_dir

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": DAY_S}


class BadValue(FatalError):
    exit_code = 2  # as for any other mistake on the command line


def parse_since(text: str, now: float) -> float:
    """A date without a time zone is in local time."""
    if span := re.fullmatch(r"([0-9]{1,9})([smhd])", text.strip().lower()):
        return max(0, now - int(span[1]) * _UNITS_S[span[2]])
    try:
        since = datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise BadValue(f"--since takes 30m, 24h, 7d, 2026-03-01 or '2026-03-01 18:00', not {text!r}.") from None
    if since > now:
        raise BadValue(f"--since {text!r} is in the future.")
    return max(0, since)


def find_state_files(args: Namespace) -> list[Path]:
    """In the config's state folder, or else in that of the system units."""
    config, agent = args.config, args.agent
    if config and not os.path.lexists(config):
        raise BadValue(f"There is no config file {config}.")
    state_dir = find_state_dir(config, os.environ)
    own = _state_files(state_dir)
    if own and state_dir == files.default_state_dir(os.environ) and os.path.lexists(files.SYSTEM_STATE):
        command = with_sudo([args.command], config)  # what `run` left behind must not pass for the service's night
        print(f"Note: this is from {state_dir}. For the system service, run: {command}", file=sys.stderr)
    paths = own or _state_files(files.SYSTEM_STATE)
    if not paths:
        raise FatalError(f"No agent has run on {state_dir} yet. If yours has another config, name it with --config.")
    chosen = [path for path in paths if agent in (None, path.stem)]
    if not chosen:
        raise BadValue(f"No agent named {agent!r} has run here. These have: {', '.join(p.stem for p in paths)}.")
    return chosen


def _state_files(state_dir: Path) -> list[Path]:
    try:
        return sorted(path for path in state_dir.iterdir() if path.suffix == ".sqlite3")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        raise NeedsRoot(f"{state_dir} belongs to another user.") from None


def find_rooms(name: str, rooms: Collection[tuple[str, str]]) -> set[str]:
    """An id wins, since anyone can give a room another room's id as its title."""
    wanted = folded(name)
    by_id = {room_id for room_id, _ in rooms if room_id.casefold() == wanted}
    found = by_id or {room_id for room_id, title in rooms if title and folded(title) == wanted}
    if not found:
        raise BadValue(f"No room with the id or title {name!r} is on record.")
    return found
