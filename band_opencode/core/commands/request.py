"""What a command's handler gets, and what it may return."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from band_opencode.core.chat import Person
from band_opencode.core.effects import Job

# A handler that needs OpenCode is a generator: it yields a job, gets back its result or its Problem, and returns
# the answer. After a restart it runs again from the top, so its jobs must be safe to repeat.
Errand = Generator[Job, Any, str]


@dataclass(frozen=True, slots=True)
class Request:
    sender: Person
    argument: str
