"""The commands that start the service: shown, and with the operator's consent run, up to the provider's login."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from band_opencode.core.errors import FatalError


@dataclass(frozen=True)
class Steps:
    """Shell lines, in this order. What is shown is exactly what is run."""

    prepare: Sequence[str]
    log_in: Sequence[str]
    start: Sequence[str]

    @property
    def needing_no_secret(self) -> list[str]:
        """The start waits for a login: a bridge that has none would take its rooms' requests, and fail them."""
        return [*self.prepare, *([] if self.log_in else self.start)]

    @property
    def in_order(self) -> list[str]:
        return [*self.prepare, *self.log_in, *self.start]


def show(heading: str, commands: Sequence[str]) -> None:
    print(f"\n{heading}\n", *(f"  {command}" for command in commands), sep="\n", flush=True)


def offer(steps: Steps, *, is_agreed: bool) -> None:
    if not (is_agreed or _ask(steps)):
        show("Start it:", steps.in_order)
        return
    left = steps.in_order
    try:
        for command in steps.needing_no_secret:
            _run(command)
            left.pop(0)
    except (FatalError, KeyboardInterrupt):
        show("These steps are left:", left)
        raise
    if left:
        show("The provider's login is left to you. Log in, then start it:", left)
    else:
        print("\nIt is started.")


def _ask(steps: Steps) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    show("These steps need no secret:", steps.needing_no_secret)
    try:
        return input("\nRun them now? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _run(command: str) -> None:
    print(f"\n$ {command}", flush=True)
    # A step must not eat the input of a script that runs `install`. sudo asks for a password on the terminal itself.
    if exit_code := subprocess.call(["/bin/sh", "-c", command], stdin=subprocess.DEVNULL):
        raise FatalError(f"Stopped at `{command}`, which exited {exit_code}. Mend that, then run `install` again.")
