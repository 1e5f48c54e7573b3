"""What a server's answers have shown about each directory. One can be stuck while the server itself is well."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# OpenCode remembers that a load was cut short: by a client that hung up (499), or by a reload (503).
STUCK_STATUSES = (499, 503)
STUCK_AFTER_S = 3
WORK_SHOWS_WITHIN_S = 3  # a prompt is accepted before its session is listed as busy


@dataclass(slots=True)
class Failing:
    method: str
    path: str
    params: dict[str, str]
    first_at: float
    last_at: float


class DirectoryHealth:
    def __init__(self) -> None:
        self.failing: Failing | None = None  # other routes may go on working
        self.has_bad_config = False  # OpenCode keeps this verdict until its process ends
        self.may_have_work = False
        self._working = 0
        self._worked_at = -math.inf

    @property
    def stuck_for_s(self) -> float:
        return self.failing.last_at - self.failing.first_at if self.failing else 0

    @property
    def is_stuck(self) -> bool:
        return self.stuck_for_s >= STUCK_AFTER_S

    @property
    def has_unlisted_work(self) -> bool:
        """Work of ours that OpenCode's list of busy sessions may not show."""
        return self._working > 0 or time.monotonic() - self._worked_at < WORK_SHOWS_WITHIN_S

    @contextmanager
    def working(self) -> Iterator[None]:
        self.may_have_work = True
        self._working += 1
        try:
            yield
            self._worked_at = time.monotonic()
        finally:
            self._working -= 1

    def note(self, method: str, path: str, params: dict[str, str], *, has_failed: bool) -> None:
        now = time.monotonic()
        if self.failing is None:
            self.failing = Failing(method, path, params, now, now) if has_failed else None
        elif (self.failing.method, self.failing.path) == (method, path):
            self.failing.last_at = now
            self.failing = self.failing if has_failed else None
