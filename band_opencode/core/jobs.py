"""What room commands ask of OpenCode. Each kind of job is an optional capability of a runtime.

A room runs one job at a time. After a restart its command runs again from the top, so a job must be safe to repeat.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from band_opencode.core.model.choices import Choices
from band_opencode.core.state import Session


@dataclass(frozen=True, slots=True)
class Job:
    session: Session | None


# A command's handler that needs OpenCode is a generator: it yields a job, gets back its result or its Problem, and
# returns the answer for the room.
Steps = Generator[Job, Any, str]


@dataclass(frozen=True, slots=True)
class ReadCatalog(Job):
    """Gives the `Catalog`, read afresh."""


@dataclass(frozen=True, slots=True)
class Choose(Job):
    """Raises `UnknownChoice` for the first choice that OpenCode will not take."""

    choices: Choices


@dataclass(frozen=True, slots=True)
class ReadDiff(Job):
    """Gives a list of `FileChange`, for the turn that began with this prompt."""

    session: Session
    prompt_id: str


@dataclass(frozen=True, slots=True)
class Undo(Job):
    session: Session
    prompt_id: str


@dataclass(frozen=True, slots=True)
class Redo(Job):
    session: Session


@dataclass(frozen=True, slots=True)
class Compact(Job):
    """Gives the `Usage` of the model call."""

    session: Session
    model: str
