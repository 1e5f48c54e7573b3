"""The times that a cron line names in a time zone. On the nights that the clocks change, a fixed time occurs once."""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_BY_NAME = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def check(cron: str) -> str:
    """The line with its spaces tidied. Raises `ValueError`, worded to follow the line's name."""
    cron = _BY_NAME.get(cron.strip().lower(), cron)
    fields = cron.split()
    if len(fields) != 5:
        raise ValueError(
            'must have five fields: minute, hour, day, month and weekday, as in "0 2 * * *", or be like "@daily"'
        )
    try:
        next(occurrences(cron, "UTC", after=0))
    except CronSimError as error:
        raise ValueError(f"is not valid ({str(error).lower()})") from None
    except StopIteration:
        raise ValueError("names a day that never comes") from None
    return " ".join(fields)


def occurrences(cron: str, timezone: str, after: float) -> Iterator[float]:
    times = (at.timestamp() for at in CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(timezone))))
    return (at for at in times if at > after)  # in an hour that repeats, the first can lie in the past


def newest(cron: str, timezone: str, up_to: float) -> float:
    """It looks forwards from ever further back, because going backwards misses a time in an hour that repeats."""
    span_s = 60
    while not (found := list(takewhile(lambda at: at <= up_to, occurrences(cron, timezone, up_to - span_s)))):
        span_s *= 2
    return found[-1]


def spelled(at: float, timezone: str) -> str:
    return f"{datetime.fromtimestamp(at, ZoneInfo(timezone)):%a %Y-%m-%d %H:%M} {timezone}"
