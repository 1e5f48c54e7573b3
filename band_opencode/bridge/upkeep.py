"""What the operator asks of an agent's rooms from the command line: where a session is, and pruning worktrees."""

import asyncio
from dataclasses import dataclass
from typing import cast

from band_opencode.band.errors import BandError, NotInRoom
from band_opencode.bridge.driver import RoomDriver
from band_opencode.bridge.rooms import Rooms
from band_opencode.bridge.services import Services
from band_opencode.bridge.submissions import NotNow
from band_opencode.core.events import WorktreePruned
from band_opencode.core.jobs import LocateSession, RemoveWorktree, SessionAddress
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Folder, Kept, Removed, Worktree

BAND_WAIT_S = 20


@dataclass(frozen=True, slots=True)
class Pruning:
    text: str
    has_failed: bool = False


class Upkeep:
    def __init__(self, rooms: Rooms, services: Services) -> None:
        self._rooms = rooms
        self._services = services

    async def locate(self, room_id: str) -> SessionAddress:
        driver = self._rooms.driver(room_id)
        if (session := driver.room.state.task.session) is None:
            raise NotNow("That room has no session now. The next message to the agent there starts one.")
        try:
            return cast(SessionAddress, await driver.run_job(LocateSession(session)))
        except Problem as problem:
            raise NotNow(self._services.agent.secrets.mask(str(problem))) from problem

    async def prune(self) -> list[Pruning]:
        """One result for each worktree of a room that is gone."""
        results = []
        for room_id in await self._gone_rooms():
            driver = self._rooms.driver(room_id)
            for worktree in [task.worktree for task in driver.room.state.tasks]:
                if worktree and worktree.is_on_disk:
                    results.append(await self._remove(driver, worktree))
        return results

    async def _gone_rooms(self) -> list[str]:
        """Only Band's word of this moment counts. A room can slip between the pages of a listing."""
        gone = []
        try:
            listed = await asyncio.wait_for(self._rooms.read_titles(), BAND_WAIT_S)
            for room_id in self._services.journal.rooms_with_worktrees():
                if room_id not in listed and await self._is_shut_out(room_id):
                    self._rooms.found(room_id, "removed")
                    gone.append(room_id)
        except (BandError, TimeoutError):
            name = self._services.name
            raise NotNow(f"Band did not say which rooms {name} is in, so its worktrees were left alone.") from None
        return gone

    async def _is_shut_out(self, room_id: str) -> bool:
        try:
            await asyncio.wait_for(self._services.rest.participants(room_id), BAND_WAIT_S)
        except NotInRoom:
            return True
        return False

    async def _remove(self, driver: RoomDriver, worktree: Worktree) -> Pruning:
        room, named = driver.room, f"{worktree.branch} ({worktree.path})"
        if room.state.has_work or not room.state.is_removed:
            return Pruning(f"Kept {named}: it is in use.")
        job = RemoveWorktree(None, room.policy, worktree, "discard" if worktree.folder is Folder.NEW else "refuse")
        try:
            result = cast(Removed | Kept, await driver.run_job(job))
        except Problem as problem:
            return Pruning(room.agent.secrets.mask(f"Could not remove {named}. {problem}"), has_failed=True)
        if isinstance(result, Kept):
            return Pruning(f"Kept {named}: {result.reason}.")
        driver.tell(WorktreePruned(result))
        return Pruning(f"Removed {named}.")
