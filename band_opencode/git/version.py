"""The oldest git that works."""

import re

from band_opencode.core.model.problems import Problem

OLDEST = (2, 31)  # for `rev-parse --path-format`, which an older one prints back as if it were an answer


class TooOld(Problem):
    pass


def require_recent(said: str) -> None:
    """`said` is the output of `git version`. A git that is missing is left for the next step to report."""
    found = re.search(r"git version (\d+)\.(\d+)", said)
    if found and (int(found[1]), int(found[2])) < OLDEST:
        raise TooOld(
            f"Git {found[1]}.{found[2]} is too old: I need {OLDEST[0]}.{OLDEST[1]} or newer, as in Debian 12 and "
            "Ubuntu 22.04. The operator should install one, and put it first on PATH."
        )
