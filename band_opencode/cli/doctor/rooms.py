"""Checks the rooms that an agent's config names against those that it is in, and that each suits its jobs."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from band_opencode.band.errors import BandError
from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.bridge.titles import Titles, UnknownRoom
from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.core.policy import Policy
from band_opencode.settings import AgentSettings, Settings


@dataclass(frozen=True, slots=True)
class UnattendedJob:
    """Work that starts with nobody there."""

    name: str
    room: str
    ships: bool
    starts_from_a_branch: bool = False


def jobs_of(agent: AgentSettings) -> Iterator[UnattendedJob]:
    for name, schedule in agent.schedules.items():
        yield UnattendedJob(f"schedule {name}", schedule.room, schedule.ship)
    for name, webhook in agent.webhooks.items():
        yield UnattendedJob(f"webhook {name}", webhook.table.room, webhook.table.ship, bool(webhook.table.branch_from))
    if agent.forge and agent.forge.table.room:
        yield UnattendedJob("forge label", agent.forge.table.room, ships=True)


class Rooms:
    """One agent's."""

    def __init__(self, settings: Settings, agent: AgentSettings) -> None:
        self._settings, self._agent = settings, agent
        self._titles = Titles()

    async def examine(self) -> AsyncIterator[Finding]:
        agent, url = self._agent, self._settings.band.rest_url
        jobs = list(jobs_of(agent))
        if not (jobs or agent.rooms):
            return
        try:
            async with open_session() as session:
                rest = BandRest(session, url, agent.api_key.get_secret_value())
                self._titles.update(await rest.rooms())
                for room_id in agent.rooms:
                    yield await self._table(rest, room_id)
                for job in jobs:
                    async for finding in self._job(rest, job):
                        yield finding
        except BandError as error:
            yield fail(f"{agent.name} rooms", f"{str(error).rstrip('.')}. Check the network to {url}, and try again.")

    def ships_from(self, policy: Policy) -> bool:
        """Whether a job pushes from a room with this policy. It goes by the rooms that `examine` found."""
        return any(job.ships and self._policy_of(job) is policy for job in jobs_of(self._agent))

    def _policy_of(self, job: UnattendedJob) -> Policy:
        try:
            return self._agent.policy_for(self._titles.find(job.room))
        except UnknownRoom:
            return self._agent.policy

    async def _table(self, rest: BandRest, name: str) -> Finding:
        check = f"{self._agent.name} rooms.{name}"
        try:
            room_id = self._titles.find(name)
        except UnknownRoom as error:
            return fail(check, f"{error} Name the table by the room's id, or add the agent to that room.")
        if room_id != name:
            return fail(check, f"A title does not count here, so its keys apply nowhere. Name it rooms.{room_id}.")
        return await self._people(rest, check, room_id)

    async def _job(self, rest: BandRest, job: UnattendedJob) -> AsyncIterator[Finding]:
        check = f"{self._agent.name} {job.name}"
        try:
            room_id = self._titles.find(job.room)
        except UnknownRoom as error:
            fix = "" if self._titles.knows(job.room) else " Correct `room`, or add the agent to that room."
            yield fail(check, f"{error}{fix}")
            return
        yield await self._people(rest, check, room_id)
        for finding in _unsuitable(check, job, self._agent.policy_for(room_id)):
            yield finding

    async def _people(self, rest: BandRest, check: str, room_id: str) -> Finding:
        room = repr(self._titles[room_id] or room_id)
        if all(person.is_agent for person in await rest.participants(room_id)):
            return fail(check, f"{room} has only agents, so nobody would hear of an ask or a failure. Add a person.")
        return ok(check, f"the agent and a person are in {room}")


def _unsuitable(check: str, job: UnattendedJob, policy: Policy) -> Iterator[Finding]:
    if (job.ships or job.starts_from_a_branch) and not policy.has_own_branches:
        fix = "Use a room without worktree_of" if policy.worktree_of else 'Set isolation = "worktree" for that room'
        yield fail(check, f"It needs a branch of its own, and its room has none. {fix}.")
    elif job.ships and not policy.check_command:
        yield warn(check, "It pushes work that nothing has checked. Set check_command.")
    if policy.approval_mode == "manual" and not policy.is_unattended:
        yield warn(
            check,
            f"Its room asks before commands and edits, and rejects them after {policy.approval_wait_timeout_s:g} s "
            'with no answer. If nobody will be there, set approval_mode = "auto_accept" for that room.',
        )
