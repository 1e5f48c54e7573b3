"""How a call to Band can fail, sorted by what the caller should do next."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

from band_opencode.core.secrets import Secrets

MAX_REASON_LENGTH = 300
MAX_RETRY_AFTER_S = 3600.0
_SMALLEST_TIMESTAMP = 1e9  # a smaller number is a count of seconds


class BandError(Exception):
    """Its text is one short line with no key and no URL in it."""

    def __init__(self, reason: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.code = code


class Unavailable(BandError):
    """Trying again later may work. `maybe_done` is false only when the request surely had no effect."""

    def __init__(
        self,
        reason: str,
        status: int | None = None,
        code: str | None = None,
        *,
        retry_after: float | None = None,
        maybe_done: bool = True,
    ) -> None:
        super().__init__(reason, status, code)
        self.retry_after = retry_after
        self.maybe_done = maybe_done


class RoomStopped(BandError):
    """Someone stopped the agent in this room. Nothing was recorded."""


class RoomFull(BandError):
    """The room has reached its limit of rows. Nothing was posted."""


class KeyRefused(Unavailable):
    """Band does not know the API key. That can pass, so it is final only once `/me` has confirmed it."""


class Refused(BandError):
    """Band itself, and not something in front of it, turned the request down."""

    @property
    def is_about_mentions(self) -> bool:
        return self.status == 422 and "mention" in f"{self.code} {self}".lower()


class NotInRoom(Refused):
    """The agent was removed from the room, or the room is gone."""


def error_from(status: int, headers: Mapping[str, str], body: Any, api_key: str) -> BandError:
    """Read a response that is not a success. `body` is its parsed JSON, if it had any."""
    fields = _error_fields(body)
    secrets = Secrets([api_key])
    code = _tidy(fields["code"], secrets) if isinstance(fields.get("code"), str) else None
    words = "it redirects, so check the configured address" if 300 <= status < 400 else _words(fields)
    summary = f"Band answered {status}" + (f" {code}" if code else "")
    reason = _tidy(f"{summary}: {words}" if words else summary, secrets)
    if 400 <= status < 500 and status not in (408, 429):
        if code is None:
            advice = "If this lasts, check the configured address and any proxy"
            return Unavailable(f"The answer was {status}, without Band's error body. {advice}", status)
        if status == 401:
            return KeyRefused(reason, status, code, maybe_done=False)
        if status == 403 and "execution is stopped" in words.lower():
            return RoomStopped(reason, status, code)
        return Refused(reason, status, code)
    return Unavailable(reason, status, code, retry_after=_pause(status, fields, headers), maybe_done=status != 429)


def _pause(status: int, fields: dict[str, Any], headers: Mapping[str, str]) -> float | None:
    reset = headers.get("X-Ratelimit-Reset") if status == 429 else None
    asked = fields.get("retry_after", headers.get("Retry-After", reset))
    return wait_seconds(asked, now=parse_date(headers.get("Date")))


def wait_seconds(value: object, now: float | None = None) -> float | None:
    """A pause that is given in seconds, or by its end as a timestamp or a date. `now` is the sender's clock."""
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = parse_date(str(value)) or math.nan
    if seconds >= _SMALLEST_TIMESTAMP:
        seconds -= now or time.time()
    return None if math.isnan(seconds) else min(max(seconds, 0.0), MAX_RETRY_AFTER_S)


@lru_cache(maxsize=1)  # all answers within a second have the same
def parse_date(header: str | None) -> float | None:
    try:
        return parsedate_to_datetime(str(header)).timestamp()
    except (ValueError, OverflowError):
        return None


def _error_fields(body: Any) -> dict[str, Any]:
    match body:
        case {"error": dict(fields)}:
            return fields
        case {"error": str(code)}:
            return {**body, "code": code}
    return {}


def _words(fields: dict[str, Any]) -> str:
    words = [fields["message"]] if isinstance(fields.get("message"), str) else []
    if isinstance(details := fields.get("details"), dict):
        for pointer, problems in details.items():
            words.append(f"{pointer} {', '.join(map(str, problems)) if isinstance(problems, list) else problems}")
    return "; ".join(words)


def _tidy(text: str, secrets: Secrets) -> str:
    words = secrets.mask(text).split()
    return " ".join("[link]" if re.search(r"\w://", word) else word for word in words)[:MAX_REASON_LENGTH]
