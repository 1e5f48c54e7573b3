"""What a check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    status: Literal["ok", "warn", "fail"]
    check: str
    detail: str  # unless all is well, it ends with the fix


def ok(check: str, detail: str) -> Finding:
    return Finding("ok", check, detail)


def warn(check: str, detail: str) -> Finding:
    return Finding("warn", check, detail)


def fail(check: str, detail: str) -> Finding:
    return Finding("fail", check, detail)
