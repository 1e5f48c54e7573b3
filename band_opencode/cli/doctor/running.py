"""How the checks run a program, and for how long."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.git.running import RunsPrograms

NOT_FOUND = 127
CANNOT_START = (126, NOT_FOUND)
PROGRAM_TIMEOUT_S = 60

Run = Callable[[Sequence[str]], Awaitable[Finished]]  # in the directory


def run_in(directory: str, run_program: Callable[[RunProgram], Awaitable[Finished]]) -> Run:
    return lambda argv: run_program(RunProgram(None, tuple(argv), directory, PROGRAM_TIMEOUT_S))


def within(limit_s: float, run_program: RunsPrograms) -> RunsPrograms:
    """A task can wait for many minutes, and the person who runs `doctor` should not."""
    return lambda job: run_program(replace(job, timeout_s=min(job.timeout_s, limit_s)))
