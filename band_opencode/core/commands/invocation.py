"""What a command's handler gets, and what it may return."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from band_opencode.core.jobs import Job
from band_opencode.core.model.chat import Person

# A handler that needs OpenCode is a generator: it yields a job, gets back its result or its Problem, and returns
# the answer. After a restart it runs again from the top, so its jobs must be safe to repeat.
PendingResult = Generator[Job, Any, str]


@dataclass(frozen=True, slots=True)
class Invocation:
    sender: Person
    argument: str
