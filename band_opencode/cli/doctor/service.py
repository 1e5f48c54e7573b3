"""`doctor --service`: runs the checks with the system service's account, variables, credentials and limits."""

import asyncio
import os
import re
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import aclosing, suppress
from pathlib import Path

from band_opencode.cli import system_service
from band_opencode.cli.doctor.findings import Finding, warn
from band_opencode.cli.install import units
from band_opencode.cli.sudo import with_sudo
from band_opencode.core.errors import FatalError, NeedsRoot
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import Refused
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.starting import until_it_answers
from band_opencode.opencode.serving import Endpoint
from band_opencode.settings import Settings, files
from band_opencode.settings.config import load_config

SYSTEMCTL_TIMEOUT_S = 60

# How the unit is started, stopped and logged. Every other setting says what its process gets.
_LIFECYCLE = re.compile(r"Exec(Start|Stop|Reload|Condition)|Type=|Restart|Watchdog|Timeout|Kill|Syslog|Standard|Notify")


def run(args: Namespace) -> int:
    if os.geteuid() != 0:
        raise NeedsRoot("Only root can run the checks as the service.")
    config = files.find_config(args.config, os.environ)
    if config is None:
        raise FatalError("There is no config. Pass --config FILE (sudo has its own home).")
    doctor = [sys.executable, "-P", "-m", "band_opencode", "doctor", f"--config={config}"]
    doctor += [*(f"--agent={name}" for name in args.agents), *(["--json"] if args.json else [])]
    properties = [f"--property={setting}" for setting in settings_of(_unit_text())]
    with suppress(FatalError, Problem):  # the checks report these
        asyncio.run(_let_the_server_start(load_config(config, {}).opencode.base_url))
    command = [word.replace("$", "$$") for word in doctor]  # systemd would take it for a variable
    exit_code = subprocess.call(
        ["systemd-run", "--quiet", "--wait", "--collect", "--pipe", *properties, "--", *command],
        stdin=subprocess.DEVNULL,
    )
    if exit_code > 1:
        raise FatalError(
            f"systemd could not run the checks (code {exit_code}). Run the commands that `install` prints."
        )
    return exit_code


def settings_of(unit_text: str) -> list[str]:
    """The [Service] settings of a unit and its drop-ins, as `systemd-run` takes them."""
    settings: list[tuple[str, str]] = []
    for name, value in _service_lines(unit_text):
        if not value:  # this takes back the earlier values, which `systemd-run` cannot be told for every setting
            settings = [earlier for earlier in settings if earlier[0] != name]
        if value or name == "CapabilityBoundingSet":  # there, empty also means "none"
            settings.append((name, value))
    return [f"{name}={value}" for name, value in settings]


def _service_lines(unit_text: str) -> Iterator[tuple[str, str]]:
    section = ""
    for line in map(str.strip, unit_text.replace("\\\n", " ").splitlines()):
        if line.startswith("["):
            section = line
        elif section == "[Service]" and re.match(r"\w+\s*=", line) and not _LIFECYCLE.match(line):
            name, _, value = line.replace("%%", "%").partition("=")
            yield name.strip(), value.strip()


def reminder(settings: Settings, config: Path | None) -> Iterator[Finding]:
    """For rooms whose OpenCode the bridge starts, a pass as the operator says little about the service."""
    starts_opencode = any(policy.runs_on != "serve" for policy in settings.policies)
    if starts_opencode and system_service.is_installed() and not system_service.is_this_process():
        command = with_sudo(["doctor", "--service"], config)
        yield warn("service", f"Confined and acp rooms were checked as you, not as the service. Run: {command}")


async def _let_the_server_start(url: str) -> None:
    """This command follows `systemctl enable --now`, which returns before OpenCode listens."""

    def is_down() -> bool:
        return subprocess.call(["systemctl", "is-active", "--quiet", units.SERVER], timeout=SYSTEMCTL_TIMEOUT_S) != 0

    async with aclosing(Connections()) as connections:

        async def probe(timeout_s: float) -> None:
            with suppress(Refused):  # we send no password
                await Endpoint(connections, url, "", None).detect(timeout_s)

        await until_it_answers(probe, is_down)


def _unit_text() -> str:
    try:
        shown = subprocess.run(
            ["systemctl", "cat", units.BRIDGE], capture_output=True, text=True, timeout=SYSTEMCTL_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        raise FatalError(f"systemd does not have {units.BRIDGE}. Run `band-opencode install` first.") from None
    return shown.stdout
