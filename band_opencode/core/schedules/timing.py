"""The times that a cron line names in a time zone. On the nights that the clocks change, a fixed time occurs once."""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError


def check(cron: str) -> str:
    """The line with its spaces tidied. Raises `ValueError`, worded to follow the line's name."""
    fields = cron.split()
    if len(fields) != 5:
        raise ValueError('must have five fields: minute, hour, day, month and weekday, as in "0 2 * * *"')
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
    backwards = CronSim(cron, datetime.fromtimestamp(int(up_to) + 1, ZoneInfo(timezone)), reverse=True)
    return next(at.timestamp() for at in backwards if at.timestamp() <= up_to)


def spelled(at: float, timezone: str) -> str:
    return f"{datetime.fromtimestamp(at, ZoneInfo(timezone)):%a %Y-%m-%d %H:%M} {timezone}"
