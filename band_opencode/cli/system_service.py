"""What other commands need to know of the system service that `install` has written."""

import os
import pwd
import re

from band_opencode.cli import install
from band_opencode.cli.install import host, units
from band_opencode.core.errors import FatalError


def is_installed() -> bool:
    return (install.SYSTEM_UNITS / units.BRIDGE).exists()


def is_this_process() -> bool:
    return "CREDENTIALS_DIRECTORY" in os.environ


def account_of(unit: str) -> pwd.struct_passwd | None:
    """None for a dynamic user, or if there is no such unit."""
    paths = [install.SYSTEM_UNITS / unit, *sorted(install.SYSTEM_UNITS.glob(f"{unit}.d/*.conf"))]
    text = "\n".join(path.read_text() for path in paths if path.exists())
    settings = dict(re.findall(r"^(User|DynamicUser)=(\S+)", text, re.MULTILINE))
    if settings.get("DynamicUser") == "yes" or "User" not in settings:
        return None
    if (entry := host.account(settings["User"])) is None:
        raise FatalError(f"There is no account {settings['User']}. Run the commands that `install` prints.")
    return entry
