"""What it takes to start OpenCode as our own child."""

import shutil
import socket
from collections.abc import Mapping

from band_opencode import OPENCODE_VERSION

NOT_INSTALLED = f"`opencode` is not on PATH. Install it with `npm install -g opencode-ai@{OPENCODE_VERSION}`."


def find_opencode(environment: Mapping[str, str]) -> str | None:
    return shutil.which("opencode", path=environment.get("PATH"))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
