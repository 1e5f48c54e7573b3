"""A confined room's side of its OpenCode: it gets a process that fits its workspace, and passes each call on."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from band_opencode.background.tasks import Tasks
from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.events import FilesDisabled
from band_opencode.core.jobs import Finished, Job, RunProgram
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Session
from band_opencode.runtimes.confined import bubblewrap
from band_opencode.runtimes.confined.boundary import Boundary, sweep_after_a_kill
from band_opencode.runtimes.confined.launcher import Launcher
from band_opencode.runtimes.confined.view import Host, View
from band_opencode.runtimes.confined.workspace import Place
from band_opencode.runtimes.http.connections import Connections
from band_opencode.runtimes.process import programs
from band_opencode.runtimes.process.handle import ProcessHandle
from band_opencode.runtimes.process.pool import Pool
from band_opencode.runtimes.protocol import RoomContext
from band_opencode.runtimes.serve1.runtime import ServeRuntime
from band_opencode.settings import Settings

T = TypeVar("T")


class ConfinedRoom:
    """What a room keeps across changes of its policy, so that it never has two processes on its sessions."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = asyncio.Lock()  # for `boundary` and `handle`
        self.boundary: Boundary | None = None  # while the room has work
        self.handle: ProcessHandle[ServeRuntime] | None = None
        self.started_for: tuple[View, RoomContext] | None = None
        self.program_lock = asyncio.Lock()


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
        room = self._rooms.setdefault(name, ConfinedRoom(self._folder / name))
        return ConfinedRuntime(self, room, context)

    async def aclose(self) -> None:
        await self.pool.close()  # nothing may be writing during the last sweep
        for room in self._rooms.values():
            if room.boundary:
                await asyncio.to_thread(room.boundary.close)


class ConfinedRuntime:
    def __init__(self, shared: Confinement, room: ConfinedRoom, context: RoomContext) -> None:
        self._shared = shared
        self._room = room
        self._context = context
        self._is_released = True

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        return await (await self._server(afresh=True)).prepare(session, choices)

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        await (await self._server()).send(session, prompt, files)

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        observation = await (await self._server()).observe(session, prompt_id)
        if observation.progress is not Progress.BUSY:
            await self._sweep()
        return observation

    async def steer(self, session: Session, prompt: Prompt) -> None:
        await (await self._server()).steer(session, prompt)

    async def answer(self, session: Session, answer: Answer) -> None:
        if server := self._running():  # asks die with their process
            await server.answer(session, answer)

    async def abort(self, session: Session) -> None:
        if server := self._running():
            await server.abort(session)
        await self._sweep()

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
            self._shared.tasks.spawn(self._close_boundary_if_idle(), room=self._context.room_id)

    def watch(self, session: Session | None) -> None:
        if server := self._running():  # without a process, nothing can prompt the session
            server.watch(session)

    # The process

    def _running(self) -> ServeRuntime | None:
        return self._room.handle.running if self._room.handle else None

    async def _server(self, afresh: bool = False) -> ServeRuntime:
        self._is_released = False
        handle = await asyncio.shield(self._handle(afresh))  # a thread cannot be cancelled, so its result is kept
        return await handle.ready()

    async def _handle(self, afresh: bool) -> ProcessHandle[ServeRuntime]:
        room, place = self._room, self._place()
        async with room.lock:
            if afresh or (room.boundary and room.boundary.place != place):
                await self._close_boundary()
            boundary = room.boundary = room.boundary or await self._open_boundary(place, "turn")
            if room.handle and room.started_for != (boundary.view, self._context):
                room.handle.lease.end()
            if room.handle:
                await room.handle.wait_if_ending()
            if room.handle is None or room.handle.lease.task.done():
                room.handle = ProcessHandle(lambda end: self._launch(boundary, end), self._shared.pool, self._context)
                room.started_for = boundary.view, self._context
            return room.handle

    @asynccontextmanager
    async def _launch(self, boundary: Boundary, end: Callable[[], None]) -> AsyncIterator[ServeRuntime]:
        await self._sweep()  # an earlier process may have died in mid-turn, and this one would load what it left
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
        async with self._room.program_lock:
            if not (place and directory.is_relative_to(place.folder)):  # a worktree that is being set up, or an old one
                top = next((folder for folder in (directory, *directory.parents) if (folder / ".git").exists()), None)
                place = Place(top or directory, directory)
            async with self._room.lock:
                await self._sweep()
                boundary = await self._open_boundary(place, "program")
            try:
                return await programs.run(
                    bubblewrap.around_program(bwrap, boundary.view, job), {"PATH": "/usr/bin:/bin"}
                )
            finally:
                self._report(await self._in_thread(boundary.close))

    async def _open_boundary(self, place: Place | None, name: str) -> Boundary:
        folder = self._room.folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stale in {name, "turn"} if self._room.boundary is None else {name}:
            self._report(await self._in_thread(sweep_after_a_kill, folder / f"{stale}.json"))
        return await self._in_thread(
            Boundary, self._shared.host(), self._context.policy, place, folder / f"{name}.json"
        )

    async def _sweep(self) -> None:
        if boundary := self._room.boundary:
            self._report(await self._in_thread(boundary.sweep))

    async def _close_boundary(self) -> None:
        if boundary := self._room.boundary:
            self._report(await self._in_thread(boundary.close))
            self._room.boundary = None

    async def _close_boundary_if_idle(self) -> None:
        """From here on, whatever appears in the workspace is the operator's."""
        async with self._room.lock:
            if self._is_released:
                await self._close_boundary()

    def _report(self, swept: list[Path]) -> None:
        if swept:
            self._context.notify(FilesDisabled(tuple(map(str, swept))))

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.to_thread(work, *arguments)
        except OSError as error:
            where = code(str(error.filename), 300)
            raise Problem(f"I could not protect this room's workspace, at {where}: {error.strerror}.") from error
