"""Command lines to run as root. `sudo` has its own PATH and home, so it finds neither a pipx install nor the config."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from band_opencode.settings import files


def with_sudo(arguments: Sequence[str], config: Path | None) -> str:
    """`config` is the one that was named, if any. The flag goes right after the command, ahead of any `--`."""
    started_as = Path(sys.argv[0]).absolute()
    program = [str(started_as)] if started_as.name == "band-opencode" else [sys.executable, "-P", "-m", "band_opencode"]
    found = files.find_config(config, os.environ)
    is_named = any(argument.partition("=")[0] == "--config" for argument in arguments)
    flag = ["--config", str(found)] if found and not is_named else []
    return shlex.join(["sudo", *program, arguments[0], *flag, *arguments[1:]])
