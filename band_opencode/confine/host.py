"""Gets a confined room an OpenCode process that fits the folder where it works."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from band_opencode.confine import bubblewrap, model, moving
from band_opencode.confine.boundary import Boundary
from band_opencode.confine.launcher import Launcher
from band_opencode.confine.network import proxy
from band_opencode.confine.network.wiring import FOR_A_PROGRAM, FOR_COMMANDS, FOR_WEB_TOOLS
from band_opencode.confine.outside import Outside
from band_opencode.confine.protection import Protection
from band_opencode.confine.server_files import account_of
from band_opencode.confine.view import Host, View
from band_opencode.confine.work_folder import Place
from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.problems import NoModel
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process import programs
from band_opencode.opencode.process.handle import ProcessHandle
from band_opencode.opencode.process.pool import Pool
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json, RoomContext, file_name_for_room
from band_opencode.opencode.runtime import Runtime, ServerHost
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import Endpoint
from band_opencode.settings import Settings
from band_opencode.tasks import Tasks


@dataclass
class ConfinedRoom:
    """What a room keeps across changes of its policy, so that it never has two processes on its sessions."""

    folder: Path
    protection: Protection
    handle: ProcessHandle[Server] | None = None  # changed under the protection's lock
    started_for: tuple[View, RoomContext] | None = None
    has_had_its_turn: bool = False  # a prompt has run in that process


class Confinement:
    """Makes each confined room's runtime."""

    def __init__(
        self,
        settings: Callable[[], Settings],
        connections: Connections,
        secrets: Secrets,
        pool: Pool,
        tasks: Tasks,
        shared_server: Endpoint | None,
    ) -> None:
        self.launcher = Launcher(connections, secrets, pool.idle_timeout_s)
        self.pool, self.tasks = pool, tasks
        self._settings = settings
        self._connections, self._secrets, self._shared_server = connections, secrets, shared_server
        self._folder = settings().state_dir.absolute() / "confined"
        self._rooms: dict[str, ConfinedRoom] = {}

    def host(self) -> Host:
        return Host.of(self._settings())

    def outside(self, policy: Policy) -> Outside:
        shared = self._shared_server if policy.runtime == "serve" else None
        return Outside(account_of(self.host()), shared, self._connections, self._secrets)

    def for_room(self, context: RoomContext) -> Runtime:
        name = file_name_for_room(context.tools.name, context.room_id)
        folder = self._folder / name
        room = self._rooms.setdefault(name, ConfinedRoom(folder, Protection(folder, self.host, context.notify)))
        room.protection.notify = context.notify  # a room that is joined again has a new driver
        return Runtime(Sandbox(self, room, context), context)

    async def aclose(self) -> None:
        await self.pool.close()  # nothing may be writing during the last sweep
        for room in self._rooms.values():
            await room.protection.end_turn()


class Sandbox(ServerHost):
    """A room's own OpenCode, in bubblewrap."""

    def __init__(self, shared: Confinement, room: ConfinedRoom, context: RoomContext) -> None:
        self._shared = shared
        self._room = room
        self._protection = room.protection
        self._context = context
        self._is_released = True
        self._checked: tuple[Host, str] | None = None  # with its bubblewrap, until a new prompt or the room is idle

    @property
    def server(self) -> Server | None:
        return self._room.handle.running if self._room.handle else None

    @property
    def has_ended(self) -> bool:
        return self.server is None

    async def reach(self, for_a_new_prompt: bool = False) -> Server:
        self._is_released = False
        if for_a_new_prompt:
            self._checked = None
        # A thread cannot be cancelled, so its result is kept.
        return await (await asyncio.shield(self._handle(afresh=for_a_new_prompt))).ready()

    async def run_program(self, job: RunProgram) -> Finished:
        if job.is_trusted:
            return await programs.run(job, self._shared.host().environment)
        return await self._run_confined(job)

    async def bring_in(self, server: Server, project: Project, session_id: str) -> bool:
        return await moving.bring_in(self._shared.outside(self._context.policy), project, session_id, self._room.folder)

    async def choose_model(self, server: Server, project: Project, choices: Choices, session: Json | None) -> str:
        try:
            return await model.choose(self._shared.outside(self._context.policy), server, project, choices, session)
        except NoModel:
            if self._room.handle:  # the next process gets whatever login the operator has added by then
                self._room.handle.lease.end()
            raise

    async def forget(self, worktree: Worktree, workspace: str | None) -> None:
        """A process serves one folder, so it has no other in memory."""
        for snapshots in self._room.folder.glob(f"data/opencode/snapshot/*/{worktree.snapshots_name}*"):
            await asyncio.to_thread(shutil.rmtree, snapshots, ignore_errors=True)

    async def work_ended(self) -> None:
        self._room.has_had_its_turn = True
        await self._protection.sweep()

    def release(self) -> None:
        self._checked = None
        if self._room.handle:
            self._room.handle.lease.release()
        if not self._is_released:
            self._is_released = True
            self._shared.tasks.spawn(self._end_turn_if_idle(), room=self._context.room_id)

    # The process

    async def _handle(self, afresh: bool) -> ProcessHandle[Server]:
        room, protection = self._room, self._protection
        async with protection.lock:
            if room.handle:
                await room.handle.wait_if_ending()
            if afresh or (room.handle and room.handle.lease.task.done()):  # the work folder may have changed under it
                await protection.end_turn()
            boundary = await protection.for_turn(self._context.policy, self._place())
            must_make_way = afresh and room.has_had_its_turn and self._shared.pool.shortfall > 0
            if room.handle and (must_make_way or room.started_for != (boundary.view, self._context)):
                room.handle.lease.end()
            if room.handle:
                await room.handle.wait_if_ending()
            if room.handle is None or room.handle.lease.task.done():
                room.handle = ProcessHandle(lambda end: self._launch(boundary, end), self._shared.pool, self._context)
                room.started_for, room.has_had_its_turn = (boundary.view, self._context), False
            return room.handle

    @asynccontextmanager
    async def _launch(self, boundary: Boundary, end: Callable[[], None]) -> AsyncIterator[Server]:
        # An earlier process may have died in mid-turn, and this one would load what it left.
        await self._protection.sweep()
        directory = str(boundary.place.directory if boundary.place else Path(self._context.policy.directory).resolve())
        host, folder = self._shared.host(), self._room.folder
        with boundary.placeholders():
            async with (
                proxy.serving(
                    boundary.view.network, host.environment, self._context.notify, FOR_COMMANDS, FOR_WEB_TOOLS
                ),
                self._shared.launcher.run(host, boundary.view, folder, directory, end) as server,
            ):
                yield server

    # The work folder

    def _place(self) -> Place | None:
        policy = self._context.policy
        if worktree := self._context.worktree():
            return Place(Path(worktree.path), Path(worktree.directory), str(Path("refs/heads", worktree.branch).parent))
        if policy.isolation == "worktree" or policy.worktree_of:
            return None
        directory = Path(policy.directory).resolve()
        return Place(directory, directory, "refs/heads")

    async def _run_confined(self, job: RunProgram) -> Finished:
        (host, bwrap), directory, place = await self._checked_host(), Path(job.directory).resolve(), self._place()
        if not (place and directory.is_relative_to(place.folder)):  # a worktree that is being set up, or an old one
            top = next((folder for folder in (directory, *directory.parents) if (folder / ".git").exists()), None)
            place = Place(top or directory, directory)
        async with (
            self._protection.for_program(host, self._context.policy, place) as view,
            proxy.serving(view.network, host.environment, self._context.notify, FOR_A_PROGRAM),
        ):
            return await programs.run(bubblewrap.around_program(bwrap, view, job), {"PATH": "/usr/bin:/bin"})

    async def _checked_host(self) -> tuple[Host, str]:
        """A delivery runs dozens of programs, and looking the host over takes longer than most of them."""
        host = self._shared.host()
        if self._checked is None or self._checked[0] != host:
            self._checked = host, await bubblewrap.check(host.environment)
        return self._checked

    async def _end_turn_if_idle(self) -> None:
        async with self._protection.lock:
            if self._is_released:
                await self._protection.end_turn()
