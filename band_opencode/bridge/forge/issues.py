"""Finds the issues that have been given the label, and those in progress that have lost it."""

import json
from contextlib import suppress
from typing import cast

from band_opencode.band.errors import BandError
from band_opencode.bridge.driver import RoomDriver
from band_opencode.bridge.forge.link import NO_ROOM, Link
from band_opencode.bridge.submissions import NotNow, Submissions
from band_opencode.bridge.titles import UnknownRoom
from band_opencode.core.events import IssueLabelled, IssueWithdrawn
from band_opencode.core.forge import following, issues
from band_opencode.core.jobs import ReadRemoteAddress
from band_opencode.core.model.forge import Issue
from band_opencode.core.model.problems import Problem, ProgramCutOff, Unreachable
from band_opencode.core.turn import worktrees
from band_opencode.forges.api import ignoring
from band_opencode.forges.protocol import Repository

MAX_LOOKED_INTO = 20  # in a poll; the rest come in the next
MAX_WAITING = 50  # in the room's queue; the rest wait on the forge


class IssueWatcher:
    def __init__(self, link: Link) -> None:
        self.room_id = NO_ROOM
        self._link = link
        self._label = link.forge.table.label or ""
        self._why_no_room = ""
        self._remotes: dict[tuple[str, str], str] = {}
        self._looked_into: dict[str, str] = {}  # `changed_at` by URL

    def is_named_in(self, payload: str) -> bool:
        return bool(self._label) and json.dumps(self._label, ensure_ascii=False).casefold() in payload.casefold()

    async def find_room(self) -> str:
        self.room_id, self._why_no_room = NO_ROOM, ""
        try:
            if name := self._link.forge.table.room:
                self.room_id = await Submissions(self._link.rooms, self._link.services).find_room(name)
                await self._link.rooms.driver(self.room_id).inbox.know_the_roster()  # or nobody could be mentioned
        except UnknownRoom as error:
            self._why_no_room = f"Labelled issues have no room. {error}"
        except (NotNow, BandError):
            pass  # Band is away, which is shown elsewhere
        return self.room_id

    async def poll(self) -> None:
        if self._why_no_room:
            raise Problem(self._why_no_room)
        if self.room_id == NO_ROOM:
            return
        driver = self._link.rooms.driver(self.room_id)
        if not driver.room.policy.has_own_branches:
            raise Problem(f"Labelled issues cannot become tasks. {worktrees.why_there_is_none(driver.room)}")
        with suppress(Unreachable, ProgramCutOff):  # OpenCode runs git, and is away
            remote = await self._remote(driver)
            repository = self._link.forge.repository(remote)
            listed = await repository.labelled_issues(self._label)
            await self._withdraw_missing({issue.url for issue in listed})
            self._looked_into = {i.url: i.changed_at for i in listed if self._looked_into.get(i.url) == i.changed_at}
            new = sorted((issue for issue in listed if issue.url not in self._looked_into), key=lambda i: i.number)
            for issue in new[:MAX_LOOKED_INTO]:
                if len(driver.room.state.queue) < MAX_WAITING:
                    await self._look_into(driver, remote, repository, issue)
                    self._looked_into[issue.url] = issue.changed_at

    async def _remote(self, driver: RoomDriver) -> str:
        policy = driver.room.configured_policy
        base = policy.worktree_base or ""
        place = (policy.directory, base)
        if place not in self._remotes:
            self._remotes = {place: cast(str, await driver.run_job(ReadRemoteAddress(None, policy, base)))}
        return self._remotes[place]

    async def _withdraw_missing(self, listed_urls: set[str]) -> None:
        """Each is read by itself, since one can slip between the pages of a listing."""
        for driver in self._link.drivers:
            for origin in {each.url: each for each in issues.in_progress(driver.room)}.values():
                if origin.url not in listed_urls and (why := await self._why_withdrawn(origin.remote, origin.number)):
                    driver.tell(IssueWithdrawn(origin.url, why))

    async def _why_withdrawn(self, remote: str, number: int) -> str | None:
        with ignoring("404", "410"):
            issue = await self._link.forge.repository(remote).issue(number)
            if issue.is_open_with(self._label):
                return None
            return "has lost its label" if issue.is_open else "was closed"
        return "was deleted"

    async def _look_into(self, driver: RoomDriver, remote: str, repository: Repository, issue: Issue) -> None:
        if (labelling := await repository.labelling(issue, self._label)) is None:
            return
        request_id = following.request_id("issue", f"{labelling.id} {issue.number} {labelling.by}")
        if self._link.services.journal.history.was_submitted(request_id):
            if any(task.is_withdrawn for task in driver.room.state.tasks):
                driver.tell(IssueWithdrawn(issue.url, None))
        elif await repository.can_write(labelling.by):
            is_by_a_writer = await repository.can_write(issue.author)
            current = await repository.issue(issue.number)
            if (current.title, current.body) != (issue.title, issue.body):
                return  # the listing was older than the label
            may_be_edited = labelling.may_be_edited_since
            driver.tell(IssueLabelled(request_id, remote, issue, labelling.by, is_by_a_writer, may_be_edited))
