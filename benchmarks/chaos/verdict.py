"""The check. It reads what Band stored and what the shell wrote, and never asks the daemon."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from band_opencode.standins.band.records import Member, Room, Row

REPLY = "done:"  # with the job's name, it is one word


@dataclass
class Lane:
    """An agent in a room. Each job has a name, which its command appends to `log` and its reply repeats."""

    room: Room
    agent: Member
    log: Path
    jobs: dict[str, float] = field(default_factory=dict)  # when each was sent, in that order
    unattended: set[str] = field(default_factory=set)  # the jobs that are not messages
    quick: set[str] = field(default_factory=set)  # the jobs that run no command
    scheduled: str | None = None  # the newest job that came as a schedule

    @property
    def posts(self) -> list[Row]:
        return [row for row in self.room.rows if row.sender is self.agent]

    def outcomes(self) -> list[tuple[str | None, Row]]:
        """Replies and failures with their jobs. A failure names none, so it goes to the job that was next in line."""
        following = dict(pairwise([None, *self.jobs]))
        found: list[tuple[str | None, Row]] = []
        for row in self.posts:
            if row.type == "text" and row.text.startswith(REPLY):
                found.append((row.text.removeprefix(REPLY), row))
            elif row.type == "error":
                found.append((following.get(found[-1][0] if found else None), row))
        return found

    def unanswered(self) -> set[str]:
        return self.jobs.keys() - {name for name, _ in self.outcomes()}

    @property
    def awaits_a_schedule(self) -> bool:
        started = f'Starting on "{self.scheduled} '
        return self.scheduled in self.unanswered() and not any(started in row.text for row in self.posts)

    def unsettled(self) -> list[Row]:
        inbox = self.room.views[self.agent.id].inbox
        return [row for row in inbox if row.deliveries[self.agent.id].status not in ("processed", "failed")]

    @property
    def is_idle(self) -> bool:
        return not self.unanswered() and not self.unsettled()


@dataclass
class Verdict:
    replied: int = 0
    failed: int = 0  # rightly: OpenCode was cut off twice in the turn
    lost: list[str] = field(default_factory=list)
    doubled: list[str] = field(default_factory=list)
    out_of_order: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)

    @property
    def findings(self) -> dict[str, list[str]]:
        return {"lost": self.lost, "doubled": self.doubled, "out-of-order": self.out_of_order, "stuck": self.stuck}

    @property
    def is_clean(self) -> bool:
        return not any(self.findings.values())

    def __str__(self) -> str:
        details = [f"  {kind}: {finding}" for kind, found in self.findings.items() for finding in found[:20]]
        counts = "  ".join(f"{kind} {len(found)}" for kind, found in self.findings.items())
        return "\n".join([*details, f"replied {self.replied}  failed after a second cut {self.failed}", counts])


def judge(lanes: Sequence[Lane], cuts: Sequence[float]) -> Verdict:
    """`cuts` are the times at which OpenCode was killed or reloaded."""
    verdict = Verdict()
    for lane in lanes:
        outcomes, effects = lane.outcomes(), lane.log.read_text().split()
        for name in lane.jobs:
            rows = [row for job, row in outcomes if job == name]
            _judge_job(verdict, lane, name, rows, effects.count(name), cuts)
        verdict.doubled += [f"an outcome for no job: {row.text}" for name, row in outcomes if name not in lane.jobs]
        narration = Counter(row.text for row in lane.posts if row.type in ("tool_call", "tool_result"))
        verdict.doubled += [f"{count} copies of {text[:100]}" for text, count in narration.items() if count > 1]
        verdict.out_of_order += _overtakers(lane, "was answered", [name for name, _ in outcomes])
        verdict.out_of_order += _overtakers(lane, "ran", effects)
        verdict.stuck += [f"{row.text!r} is not settled on Band" for row in lane.unsettled()]
    return verdict


def _judge_job(verdict: Verdict, lane: Lane, name: str, rows: list[Row], runs: int, cuts: Sequence[float]) -> None:
    if len(rows) > 1 or runs > 1:
        verdict.doubled.append(f"{name} has {len(rows)} outcomes, and its command ran {runs} times")
    elif not rows:
        verdict.lost.append(f"{name} has no outcome")
    elif rows[0].type == "text" and (runs or name in lane.quick):
        verdict.replied += 1
    elif rows[0].type == "text":
        verdict.lost.append(f"{name} was answered, but its command never ran")
    elif "cut off twice" in rows[0].text and sum(lane.jobs[name] < at < rows[0].at for at in cuts) >= 2:
        verdict.failed += 1
    else:  # otherwise a bridge that failed every message would pass
        verdict.lost.append(f"{name} failed with no fault to excuse it: {rows[0].text}")


def _overtakers(lane: Lane, verb: str, names: Sequence[str | None]) -> list[str]:
    place = {name: number for number, name in enumerate(lane.jobs)}
    firsts = [name for name in dict.fromkeys(names) if name in place]
    return [f"{early} {verb} before {late}" for early, late in pairwise(firsts) if place[early] > place[late]]
