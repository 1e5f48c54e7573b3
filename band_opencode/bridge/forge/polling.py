"""Reads the forge, whose stored state is the truth. A webhook only makes that happen sooner.

Each poll makes one request to learn which pull requests have changed, and reads those. A change in CI or in the base
does not show there, so it also reads a few others, however many there are. That keeps it within a rate limit.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NoReturn

from band_opencode.bridge.driver import RoomDriver
from band_opencode.bridge.forge.issues import IssueWatcher
from band_opencode.bridge.forge.link import Link
from band_opencode.core.events import PullRequestRead, Tick
from band_opencode.core.forge import following, wording
from band_opencode.core.model.following import FollowedPullRequest
from band_opencode.core.model.forge import PullRequest
from band_opencode.core.model.problems import Problem
from band_opencode.forges.api import ForgeDown, ignoring
from band_opencode.forges.protocol import Repository

MIN_READINGS = 2  # in a poll
SECONDS_PER_READING = 30  # so that a longer `poll_s` reads more each time
MAX_CHANGED_READINGS = 20  # in a poll; the rest come in the next
LONGEST_QUIET_S = 3600
MIN_GAP_S = 0.5  # between polls, however many webhooks ask for


@dataclass(slots=True)
class _LastReading:
    read_at: float = 0.0
    active_at: float = 0.0  # when its commit or its state was last seen to change
    last_seen: tuple[str, str] = ("", "")


_Followed = tuple[RoomDriver, FollowedPullRequest]


class Poller:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._issues = IssueWatcher(link)
        self._last: dict[str, _LastReading] = {}  # by URL
        self._account = ""
        self._missed: set[str] = set()  # what could not be read the last time
        self._troubles: dict[str, str] = {}  # by room, in this poll
        self._hinted: set[str] = set()  # URLs
        self._has_a_hint = asyncio.Event()

    def hasten(self, payload: str) -> None:
        """Only for a delivery that names something of ours, since a busy repository sends many."""
        for _, pull in self._followed():
            if any(name and name in payload for name in (pull.branch, pull.commit, pull.url)):
                self._hinted.add(pull.url)
        if self._hinted or self._issues.is_named_in(payload):
            self._has_a_hint.set()

    async def run(self) -> NoReturn:
        for driver in {driver for driver, _ in self._followed()}:
            driver.tell(Tick())  # a merged task's worktree may be left to clear
        poll_s, next_at = self._link.forge.table.poll_s, 0.0
        while True:
            self._has_a_hint.clear()
            readings = 0  # a webhook's poll reads only what has changed
            if time.monotonic() >= next_at:
                next_at = time.monotonic() + poll_s
                readings = max(MIN_READINGS, int(poll_s / SECONDS_PER_READING))
            await self.poll(readings)
            await asyncio.sleep(MIN_GAP_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_a_hint.wait(), max(next_at - time.monotonic(), 0))

    async def poll(self, readings: int) -> None:
        """It reads at least that many of the open pull requests."""
        self._troubles, missed_before = {}, set(self._missed)
        await self._read_pull_requests(readings)  # first, since a merge also closes its issue
        with self._noting_trouble("issues", [await self._issues.find_room()]):
            await self._issues.poll()
        if self._troubles or self._missed <= missed_before:  # a new miss is neither trouble nor the end of it
            self._link.report("polling", self._troubles)

    @contextmanager
    def _noting_trouble(self, what: str, room_ids: Iterable[str]) -> Iterator[None]:
        """What cannot be read must not keep the rest from being read. A single miss is not worth telling."""
        try:
            yield
            self._missed.discard(what)
        except Problem as problem:
            if what in self._missed or not isinstance(problem, ForgeDown):
                self._troubles |= dict.fromkeys(room_ids, str(problem))
            self._missed.add(what)

    def _followed(self) -> list[_Followed]:
        """A closed one may be reopened."""
        rooms = ((driver, following.pull_requests(driver.room.state)) for driver in self._link.drivers)
        return [(driver, pull) for driver, pulls in rooms for _, pull in pulls if not pull.is_cleared_up]

    async def _read_pull_requests(self, readings: int) -> None:
        followed = [(driver, pull) for driver, pull in self._followed() if pull.state != "merged"]
        self._last = {pull.url: self._last.get(pull.url) or _LastReading() for _, pull in followed}
        changed, others = await self._sort_by_change(followed)
        more = max(readings - len(changed), 1) if readings else 0  # changes never crowd out all the others
        for driver, pull in [*changed[:MAX_CHANGED_READINGS], *others[:more]]:
            last = self._last[pull.url]
            last.read_at = time.monotonic()
            with self._noting_trouble(pull.url, [driver.room.id]):
                driver.tell(await self._read(self._link.forge.repository(pull.remote), pull))
            if last.last_seen != (pull.commit, pull.state):
                last.last_seen, last.active_at = (pull.commit, pull.state), last.read_at

    async def _sort_by_change(self, followed: list[_Followed]) -> tuple[list[_Followed], list[_Followed]]:
        """Those that have changed or could not be read, and the other open ones, each with the most overdue first."""
        hinted, self._hinted = self._hinted, set()
        changed, others = [], []
        for remote in {pull.remote for _, pull in followed}:
            theirs = [(driver, pull) for driver, pull in followed if pull.remote == remote]
            with self._noting_trouble(remote, [driver.room.id for driver, pull in theirs if not pull.is_finished]):
                listed = await self._link.forge.repository(remote).recently_changed()
                for driver, pull in theirs:
                    has_changed = listed.get(pull.number, pull.changed_at) != pull.changed_at
                    if has_changed or pull.url in hinted or pull.url in self._missed:
                        changed.append((driver, pull))
                    elif not pull.is_finished:
                        others.append((driver, pull))
        return sorted(changed, key=self._how_overdue, reverse=True), sorted(others, key=self._how_overdue, reverse=True)

    def _how_overdue(self, followed: _Followed) -> float:
        """The longer one has been quiet, the longer it may wait, up to a point."""
        last, now = self._last[followed[1].url], time.monotonic()
        if not last.read_at:
            return math.inf
        return (now - last.read_at) / min(now - last.active_at + self._link.forge.table.poll_s, LONGEST_QUIET_S)

    async def _read(self, repository: Repository, followed: FollowedPullRequest) -> PullRequestRead:
        pull = await _pull_request(repository, followed)
        if pull.state != "open" or not pull.commit:
            return PullRequestRead(followed.url, pull)
        checks, base_checks = await repository.checks(pull.commit), []
        if any(check.state == "failed" for check in checks):
            base_checks = await repository.checks(await repository.branch_tip(pull.base))
        self._account = self._account or await repository.account()
        feedback = await repository.feedback(pull.number)
        unheard = [each for each in feedback if each.id not in followed.heard]
        new = [each for each in unheard if wording.is_for_the_agent(each, self._account)]
        authors = {each.author for each in new}
        writers = {author for author in authors if await repository.can_write(author)}
        if pull.has_conflict is None:  # the first reading has set the forge to work that out
            again = await repository.pull_request(pull.number)
            pull = replace(pull, has_conflict=again.has_conflict if again.commit == pull.commit else None)
        return PullRequestRead(
            followed.url,
            pull,
            checks=tuple(checks),
            base_checks=tuple(base_checks),
            feedback=tuple(each for each in new if each.author in writers),
            ignored_ids=tuple(each.id for each in new if each.author not in writers),
        )


async def _pull_request(repository: Repository, followed: FollowedPullRequest) -> PullRequest:
    """The repository has just been listed, so one that is not found has been deleted. That counts as closed."""
    with ignoring("404"):
        return await repository.pull_request(followed.number)
    return PullRequest(
        followed.number, followed.url, "closed", title="", body="", base="", commit=followed.commit, changed_at=""
    )
