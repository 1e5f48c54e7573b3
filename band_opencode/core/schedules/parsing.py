"""Reads what follows `/schedule`: a time, and then the prompt."""

import re
from dataclasses import dataclass, replace

from band_opencode.core.schedules import timing

USAGE = (
    "Give a time, then what to do: `/schedule in 20m check the deploy` (or `s`, `h`, `d`), `/schedule daily 02:00 …`, "
    '`/schedule weekdays 9am …`, `/schedule monday 9:00 …` or `/schedule "0 2 * * *" …`. '
    "Add `--fresh` for a new task each time, and `--ship` to push the work."
)
MAX_DELAY_S = 366 * 86_400

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,3})?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)(?![a-z])"
_DELAY = re.compile(rf"in\s+(?P<amounts>(?:{_AMOUNT} ?){{1,4}})", re.IGNORECASE)
_CRON = re.compile(r"""["'`“‘](?P<line>[^"'`”’]{1,200})["'`”’]|(?P<name>@[a-zA-Z]{1,20})""")
_REPEATING = re.compile(
    r"(?:every\s+)?(?P<days>[a-z]+)\s+(?:at\s+)?"
    r"(?P<hour>[0-9]{1,2})(?:[:.](?P<minute>[0-9]{2}))?(?: ?(?P<half>[ap]m))?\b",
    re.IGNORECASE,
)
_OPTION = r"(?:--|[–—])(fresh|ship)"  # phones turn two hyphens into a dash
_OPTION_AT_AN_END = re.compile(rf"\A{_OPTION}(?:\s+|\Z)|\s{_OPTION}\s*\Z", re.IGNORECASE)
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_DAYS = {"daily": "*", "day": "*", "weekday": "1-5", "weekend": "0,6"} | {
    spelling: str(number) for number, name in enumerate(_WEEKDAYS) for spelling in (name, name[:3])
}


@dataclass(frozen=True, slots=True)
class Typed:
    prompt: str
    cron: str | None = None
    delay_s: float = 0
    fresh: bool = False
    ship: bool = False


def parse(text: str) -> Typed:
    """Options stand before the time, after it, or at the end. Raises `ValueError`, with words for the room."""
    text, outer = _take_options(text)
    typed = _time_and_prompt(text)
    prompt, inner = _take_options(typed.prompt)
    if not prompt:
        raise ValueError(USAGE)
    return replace(typed, prompt=prompt, fresh="fresh" in outer | inner, ship="ship" in outer | inner)


def _take_options(text: str) -> tuple[str, set[str]]:
    options = set()
    while found := _OPTION_AT_AN_END.search(text):
        options.add((found[1] or found[2]).lower())
        text = text[: found.start()] + text[found.end() :]
    return text.strip(), options


def _time_and_prompt(text: str) -> Typed:
    if found := _DELAY.match(text):
        return Typed(_prompt_after(found), delay_s=_delay_s(found["amounts"]))
    if found := _CRON.match(text):
        try:
            cron = timing.check(found["line"] or found["name"])
        except ValueError as error:
            raise ValueError(f"That cron line {error}.") from None
        return Typed(_prompt_after(found), cron)
    if (found := _REPEATING.match(text)) and (days := _DAYS.get(found["days"].lower().removesuffix("s"))):
        hour, minute = _time_of_day(found)
        return Typed(_prompt_after(found), f"{minute} {hour} * * {days}")
    raise ValueError(USAGE)


def _prompt_after(time: re.Match[str]) -> str:
    if not (prompt := time.string[time.end() :].lstrip(":, \t\r\n").rstrip()):
        raise ValueError(USAGE)
    return prompt


def _delay_s(amounts: str) -> float:
    delay_s = sum(float(number) * _UNIT_S[unit[0]] for number, unit in re.findall(_AMOUNT, amounts.lower()))
    if not 0 < delay_s <= MAX_DELAY_S:
        raise ValueError("The wait must be longer than zero, and at most a year.")
    return delay_s


def _time_of_day(found: re.Match[str]) -> tuple[int, int]:
    hour, minute, half = int(found["hour"]), int(found["minute"] or 0), (found["half"] or "").lower()
    is_clear = half or found["minute"]  # a bare 9 could be morning or evening
    if not is_clear or minute > 59 or hour not in (range(1, 13) if half else range(24)):
        raise ValueError("Write the time of day like `02:00`, `21:30` or `9am`.")
    if half:
        hour = hour % 12 + (12 if half == "pm" else 0)
    return hour, minute
