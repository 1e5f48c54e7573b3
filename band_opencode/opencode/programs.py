"""What both versions need in order to run a program through OpenCode."""

from collections.abc import Sequence

from band_opencode.core.model.problems import Problem, ProgramCutOff, TimedOut
from band_opencode.core.output.text import code

CLEAN_UP_TIMEOUT_S = 5
ENV = "/usr/bin/env"  # a terminal looks for a bare name in the project first
ENVIRONMENT = {"OPENCODE_SERVER_PASSWORD": "", "OPENCODE_PASSWORD": "", "GIT_TERMINAL_PROMPT": "0"}


def check_arguments(argv: Sequence[str]) -> None:
    if any("\0" in argument for argument in argv):
        raise Problem(f"I cannot run {code(argv[0])}: an argument has a NUL character.")


def timed_out(argv: Sequence[str], timeout_s: float) -> Problem:
    return TimedOut(f"{code(argv[0])} did not finish in {timeout_s:g} s, so I stopped it.")


def lost_touch(argv: Sequence[str]) -> Problem:
    return ProgramCutOff(f"I lost touch with OpenCode while it ran {code(argv[0])}, which may have had its effect.")
