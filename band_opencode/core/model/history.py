"""The account of a request: gathered while it runs, and stored as one entry when it has finished."""

from dataclasses import dataclass, field
from typing import Literal

from band_opencode.core.model.shipping import Check, ShipRecord
from band_opencode.core.model.usage import Usage

# "refused" and "skipped" requests never had a turn.
Ending = Literal["replied", "silent", "failed", "cancelled", "refused", "skipped"]


@dataclass(frozen=True, slots=True)
class DecidedAsk:
    what: str
    decision: str
    by: str  # a person's handle, or the rule that decided


@dataclass(slots=True)
class Account:
    duration_s: float = 0.0
    usage: Usage = field(default_factory=Usage)
    commands: dict[str, str] = field(default_factory=dict)  # by the tool call's id
    files: list[str] = field(default_factory=list)
    asks: list[DecidedAsk] = field(default_factory=list)
    refused_hosts: list[str] = field(default_factory=list)
    is_incomplete: bool = False  # one of those four met its limit
    reply: str = ""  # kept only for `send --wait`, and for an answer on a pull request
    answer: str = ""  # how the model's last reply began
    has_replied: bool = False  # through a tool, in a turn that was then held
    model: str = ""  # the last that it used
    check: Check = "not checked"
    shipped: ShipRecord | None = None


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    id: str
    ended_at: float
    room_id: str
    room_title: str
    origin: str
    who: str
    request: str
    outcome: Ending
    reason: str | None  # why it failed, or did not run
    duration_s: float
    usage: Usage
    commands: tuple[str, ...]
    files: tuple[str, ...]
    asks: tuple[DecidedAsk, ...]
    is_incomplete: bool
    reply: str
    refused_hosts: tuple[str, ...] = ()
    answer: str = ""
    shipped: ShipRecord | None = None  # for a request that was to ship
    model: str = ""
    about: str = ""  # the branch, run, pull request or issue that its origin named
