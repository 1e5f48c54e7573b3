"""Work that a room starts by itself at set times."""

from dataclasses import dataclass

from band_opencode.core.model.chat import Person


@dataclass(frozen=True, slots=True)
class ScheduledWork:
    """What a schedule does, and how often."""

    prompt: str
    cron: str | None  # None if it runs once
    fresh: bool = False
    ship: bool = False


@dataclass(slots=True)
class Schedule:
    name: str  # its table's name in the config, or a number
    work: ScheduledWork
    set_by: Person | None  # None if it is in the config
    next_at: float
    timezone: str  # in which `next_at` was worked out
    last_at: float = 0.0  # the last occurrence that was run or skipped
    wake_ups: int = 0  # as in `FromSchedule`
    task: int | None = None  # a wake-up goes back to the task that set it
    is_paused: bool = False
    failures: int = 0  # in a row
