"""Opens, sweeps and closes a room's boundaries, off the event loop, and tells the room what a sweep disabled."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from band_opencode.confine.boundary import Boundary, sweep_after_a_kill
from band_opencode.confine.view import Host, View
from band_opencode.confine.work_folder import Place
from band_opencode.core.events import FilesDisabled
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.core.policy import Policy

T = TypeVar("T")


class Protection:
    def __init__(self, folder: Path, host: Callable[[], Host], notify: Callable[[FilesDisabled], object]) -> None:
        self.notify = notify
        self.lock = asyncio.Lock()  # held around `for_turn` and `end_turn`
        self._folder, self._host = folder, host
        self._turn_record, self._program_record = folder / "turn.json", folder / "program.json"
        self._turn: Boundary | None = None  # while the room has work
        self._one_program = asyncio.Lock()

    async def for_turn(self, policy: Policy, place: Place | None) -> Boundary:
        if self._turn and self._turn.place != place:
            await self.end_turn()
        if self._turn is None:
            self._turn = await self._open(self._host(), policy, place, self._turn_record)
        return self._turn

    async def sweep(self) -> None:
        if self._turn:
            await self._report(self._turn.sweep)

    async def end_turn(self) -> None:
        """From here on, whatever appears in the work folder is the operator's."""
        if self._turn:
            await self._report(self._turn.close)
            self._turn = None

    @asynccontextmanager
    async def for_program(self, host: Host, policy: Policy, place: Place) -> AsyncIterator[View]:
        async with self._one_program:
            async with self.lock:
                await self.sweep()  # or what the model left would count as the operator's
                if self._turn is None:
                    await self._report(sweep_after_a_kill, self._turn_record)
                boundary = await self._open(host, policy, place, self._program_record)
            try:
                yield boundary.view
            finally:
                await self._report(boundary.close)

    async def _open(self, host: Host, policy: Policy, place: Place | None, record: Path) -> Boundary:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        await self._report(sweep_after_a_kill, record)
        if not self._one_program.locked():
            await self._report(sweep_after_a_kill, self._program_record)
        return await _in_thread(Boundary, host, policy, place, record)

    async def _report(self, sweep: Callable[..., list[Path]], *arguments: object) -> None:
        if disabled := await _in_thread(sweep, *arguments):
            self.notify(FilesDisabled(tuple(map(str, disabled))))


async def _in_thread(work: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        where = code(str(error.filename), 300)
        raise Problem(f"I could not protect this room's work folder, at {where}: {error.strerror}.") from error
