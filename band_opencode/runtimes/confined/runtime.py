"""A confined room's side of its OpenCode: it gets a process that fits its workspace, and passes each call on."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from band_opencode.background.tasks import Tasks
from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.jobs import Finished, Job, RunProgram
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.runtimes.confined import bubblewrap
from band_opencode.runtimes.confined.boundary import Boundary
from band_opencode.runtimes.confined.launcher import Launcher
from band_opencode.runtimes.confined.protection import Protection
from band_opencode.runtimes.confined.view import Host, View
from band_opencode.runtimes.confined.workspace import Place
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.process import programs
from band_opencode.runtimes.process.handle import ProcessHandle
from band_opencode.runtimes.process.pool import Pool
from band_opencode.runtimes.protocol import RoomContext
from band_opencode.runtimes.serving import ServedRoom
from band_opencode.settings import Settings


@dataclass
class ConfinedRoom:
    """What a room keeps across changes of its policy, so that it never has two processes on its sessions."""

    folder: Path
    protection: Protection
    handle: ProcessHandle[ServedRoom] | None = None  # changed under the protection's lock
    started_for: tuple[View, RoomContext] | None = None


class Confinement:
    """Makes each confined room's runtime."""

    def __init__(
        self, settings: Callable[[], Settings], connections: Connections, secrets: Secrets, pool: Pool, tasks: Tasks
    ) -> None:
        self.launcher = Launcher(connections, secrets, pool.idle_timeout_s)
        self.pool, self.tasks = pool, tasks
        self._settings = settings
        self._folder = settings().state_dir.absolute() / "confined"
        self._rooms: dict[str, ConfinedRoom] = {}

    def host(self) -> Host:
        return Host.of(self._settings())

    def __call__(self, context: RoomContext) -> "ConfinedRuntime":
        name = f"{context.tools.name}-{sha256(context.room_id.encode()).hexdigest()[:16]}"
        folder = self._folder / name
        room = self._rooms.setdefault(name, ConfinedRoom(folder, Protection(folder, self.host, context.notify)))
        room.protection.notify = context.notify  # a room that is joined again has a new driver
        return ConfinedRuntime(self, room, context)

    async def aclose(self) -> None:
        await self.pool.close()  # nothing may be writing during the last sweep
        for room in self._rooms.values():
            await room.protection.end_turn()


class ConfinedRuntime:
    def __init__(self, shared: Confinement, room: ConfinedRoom, context: RoomContext) -> None:
        self._shared = shared
        self._room = room
        self._protection = room.protection
        self._context = context
        self._is_released = True

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        return await (await self._server(afresh=True)).prepare(session, choices)

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        await (await self._server()).send(session, prompt, files)

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        observation = await (await self._server()).observe(session, prompt_id)
        if observation.progress is not Progress.BUSY:
            await self._protection.sweep()
        return observation

    async def steer(self, session: Session, prompt: Prompt) -> None:
        await (await self._server()).steer(session, prompt)

    async def answer(self, session: Session, answer: Answer) -> None:
        if server := self._running():  # asks die with their process
            await server.answer(session, answer)

    async def abort(self, session: Session) -> None:
        if server := self._running():
            await server.abort(session)
        await self._protection.sweep()

    async def perform(self, job: Job) -> object:
        if not isinstance(job, RunProgram):
            return await (await self._server()).perform(job)
        if job.is_trusted:
            return await programs.run(job, self._shared.host().environment)
        return await self._run_confined(job)

    def release(self) -> None:
        if server := self._running():
            server.release()
        if self._room.handle:
            self._room.handle.lease.release()
        if not self._is_released:
            self._is_released = True
            self._shared.tasks.spawn(self._end_turn_if_idle(), room=self._context.room_id)

    def watch(self, session: Session | None) -> None:
        if server := self._running():  # without a process, nothing can prompt the session
            server.watch(session)

    # The process

    def _running(self) -> ServedRoom | None:
        return self._room.handle.running if self._room.handle else None

    async def _server(self, afresh: bool = False) -> ServedRoom:
        self._is_released = False
        handle = await asyncio.shield(self._handle(afresh))  # a thread cannot be cancelled, so its result is kept
        return await handle.ready()

    async def _handle(self, afresh: bool) -> ProcessHandle[ServedRoom]:
        room, protection = self._room, self._protection
        async with protection.lock:
            if room.handle:
                await room.handle.wait_if_ending()
            if afresh or (room.handle and room.handle.lease.task.done()):  # the workspace may have changed under it
                await protection.end_turn()
            boundary = await protection.for_turn(self._context.policy, self._place())
            if room.handle and room.started_for != (boundary.view, self._context):
                room.handle.lease.end()
            if room.handle:
                await room.handle.wait_if_ending()
            if room.handle is None or room.handle.lease.task.done():
                room.handle = ProcessHandle(lambda end: self._launch(boundary, end), self._shared.pool, self._context)
                room.started_for = boundary.view, self._context
            return room.handle

    @asynccontextmanager
    async def _launch(self, boundary: Boundary, end: Callable[[], None]) -> AsyncIterator[ServedRoom]:
        # An earlier process may have died in mid-turn, and this one would load what it left.
        await self._protection.sweep()
        directory = str(boundary.place.directory if boundary.place else Path(self._context.policy.directory).resolve())
        host, folder = self._shared.host(), self._room.folder
        with boundary.placeholders():
            async with self._shared.launcher.run(host, boundary.view, folder, directory, self._context, end) as server:
                yield server

    # The workspace

    def _place(self) -> Place | None:
        policy = self._context.policy
        if worktree := self._context.worktree():
            return Place(Path(worktree.path), Path(worktree.directory), str(Path("refs/heads", worktree.branch).parent))
        if policy.isolation == "worktree" or policy.worktree_of:
            return None
        directory = Path(policy.directory).resolve()
        return Place(directory, directory, "refs/heads")

    async def _run_confined(self, job: RunProgram) -> Finished:
        host, directory, place = self._shared.host(), Path(job.directory).resolve(), self._place()
        bwrap = await bubblewrap.check(host.environment)
        if not (place and directory.is_relative_to(place.folder)):  # a worktree that is being set up, or an old one
            top = next((folder for folder in (directory, *directory.parents) if (folder / ".git").exists()), None)
            place = Place(top or directory, directory)
        async with self._protection.for_program(self._context.policy, place) as view:
            return await programs.run(bubblewrap.around_program(bwrap, view, job), {"PATH": "/usr/bin:/bin"})

    async def _end_turn_if_idle(self) -> None:
        async with self._protection.lock:
            if self._is_released:
                await self._protection.end_turn()
