"""What comes of the steps of a delivery."""

from dataclasses import dataclass
from typing import Literal

Check = Literal["passed", "failed", "not checked"]
ShipResult = Literal["pushed", "no change", "not pushed", "held back", "awaits approval"]
PullState = Literal["open", "green", "failing", "conflicting", "merged", "closed"]
PullRecord = PullState | Literal["waiting", "not opened"]


@dataclass(frozen=True, slots=True)
class Shipment:
    """Committed work on its way to the remote. Each step gives it back with what it has learnt."""

    remote: str
    base: str
    commit: str  # only this one is searched, checked and pushed
    commits: int  # since the base
    is_new: bool = True  # no remote has some of them
    left_out: tuple[str, ...] = ()  # installed packages, caches and very large files
    was_rewritten: bool = False  # the model had replaced commits that were already pushed
    ci_files: tuple[str, ...] = ()  # the CI definitions that it changes
    change_id: str = ""  # the same for any commits that make the same change to the base
    is_pushed: bool = False
    remote_address: str = ""  # without a login
    was_up_to_date: bool = False
    link: str | None = None  # the one that the remote printed


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that must not be pushed."""

    text: str  # it never holds the secret itself
    key: str  # the same for as long as that very content is there


@dataclass(frozen=True, slots=True)
class Setback:
    """A reason not to push, which the model may be able to mend."""

    kind: Literal["conflict", "hook", "findings", "check"]
    text: str
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, slots=True)
class ShipRecord:
    """A delivery, for the history."""

    result: ShipResult
    check: Check
    branch: str | None
    link: str | None
    pull_request: PullRecord | None = None  # with a forge; it is kept up to date
