"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "warn", "fail", "note"]
    check: str
    detail: str  # unless all is well, it ends with the fix


def note(check: str, detail: str) -> Finding:
    """No result: it says what is about to be done, where that takes time or money."""
    return Finding("note", check, detail)


def ok(check: str, detail: str) -> Finding:
    return Finding("ok", check, detail)


def warn(check: str, detail: str) -> Finding:
    return Finding("warn", check, detail)


def fail(check: str, detail: str) -> Finding:
    return Finding("fail", check, detail)


def as_sentences(said: object) -> str:
    """What was worded for a room, with a program's output in a code block, as sentences for a finding."""
    words = [word for word in str(said).split() if word.strip("`")]
    return " ".join(words).rstrip(".") + "."
