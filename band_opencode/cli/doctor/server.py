"""How a server's failures are put in a finding."""

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import NoAnswer, Refused


def cause_of(problem: Problem) -> str:
    """A `Problem`'s own words are meant for a room."""
    if isinstance(problem, NoAnswer):
        return problem.cause
    status = str(problem.status) if isinstance(problem, Refused) else problem.code
    return "its answer is not OpenCode's" if status in (None, "200") else f"it answered {status}"
