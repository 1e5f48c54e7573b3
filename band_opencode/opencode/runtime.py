"""A room's side of OpenCode: it finds where the room works, watches its session, and runs its jobs.

A `ServerHost` says where its OpenCode runs. What differs between versions is in that server's projects and sessions.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from band_opencode.core import jobs
from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.jobs import SessionAddress
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem, SessionGone, UnknownChoice, Unreachable, Unsupported
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.state import Session
from band_opencode.opencode.idle_watcher import IdleWatcher
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.room_directory import RoomDirectory
from band_opencode.opencode.server import Server
from band_opencode.opencode.session import OpenSession, PromptWatcher, new_prompt_id
from band_opencode.opencode.wording import belongs_elsewhere, not_resumed


class ServerHost(ABC):
    """Where a room's OpenCode runs. The defaults are for a server that outlasts the room's work."""

    @property
    @abstractmethod
    def server(self) -> Server | None:
        """The one that is there now."""

    @abstractmethod
    async def reach(self, for_a_new_prompt: bool = False) -> Server:
        """Start it, if that is ours to do. Raises `Unreachable` if the room has to wait."""

    @property
    def has_ended(self) -> bool:
        """Its process is gone, and with it whatever ran or asked there."""
        return False

    async def run_program(self, job: jobs.RunProgram) -> jobs.Finished | None:
        """None leaves it to the server."""
        return None

    async def bring_in(self, server: Server, project: Project, session_id: str) -> bool:
        """The server lacks a session of this room's. True if it has been fetched from where the room ran before."""
        return False

    async def choose_model(
        self, server: Server, project: Project, choices: Choices, session: Json | None
    ) -> str | None:
        """None leaves it to the server."""
        return choices.model

    async def forget(self, worktree: Worktree, workspace: str | None) -> None:
        if self.server:
            await self.server.forget_directory(worktree.directory, workspace)

    async def work_ended(self) -> None:  # noqa: B027
        """The model has stopped, and the room is about to hear so."""

    def release(self) -> None:  # noqa: B027
        """The room has nothing for OpenCode to do."""


class Runtime:
    """Implements `RoomRuntime`."""

    def __init__(self, host: ServerHost, context: RoomContext) -> None:
        self._host = host
        self._context = context
        self._directory: RoomDirectory | None = None  # on the server that was last used
        self._catalog: Catalog | None = None  # as of the last `prepare`
        self._unsent_prompt_id: str | None = None  # likewise
        self._model: str | None = None  # likewise
        self._session_id: str | None = None  # the room's, when last seen
        self._idle_session: Session | None = None
        self._idle_watcher: IdleWatcher | None = None
        self._prompt_watcher: PromptWatcher | None = None
        self._has_had_a_prompt = False  # since the room was last idle

    # A turn

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        directory = await self._reach(for_a_new_prompt=True)
        self._stop_watching_the_prompt()
        self._note_session(session)
        project = await directory.locate(afresh=session is None)  # its worktree may have been removed since
        record, _ = await asyncio.gather(self._find(project, session), project.ensure_tools(self._context.tools))
        self._catalog = await self._make_sure_of(choices, project, session, record)
        session_id = await self._make_ready(project, session, record, choices.but("model", self._model))
        self._unsent_prompt_id = new_prompt_id()
        return Session(session_id, project.directory), self._unsent_prompt_id

    async def _find(self, project: Project, session: Session | None) -> Json | None:
        assert self._directory
        try:
            return await self._record(project, session)
        except SessionGone:
            if not (session and await self._host.bring_in(self._directory.server, project, session.id)):
                raise
        return await self._record(project, session)

    async def _make_sure_of(
        self, choices: Choices, project: Project, session: Session | None, record: Json | None
    ) -> Catalog:
        """Other work in the session goes first, so it is announced before this turn can fail on a choice."""
        assert self._directory
        if session and record:
            await self._open_in(project, session).announce_foreign_prompts_before_a_turn(record)
        self._model = await self._host.choose_model(self._directory.server, project, choices, record)
        choices = choices.but("model", self._model)
        try:
            return await project.check(choices, record)
        except UnknownChoice:
            return await project.check(choices, record, fresh=True)

    async def _make_ready(
        self, project: Project, session: Session | None, record: Json | None, choices: Choices
    ) -> str:
        """Create the session, or bring it in line with the room. Returns its id."""
        assert self._directory and self._catalog
        if session is None or record is None:
            return await self._directory.server.create_session(project, self._context, choices, self._catalog)
        await self._open_in(project, session).make_ready(record, choices, self._catalog)
        return session.id

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        opened = await self._open(session)
        if prompt.id != self._unsent_prompt_id:
            await opened.make_way_for_a_repeat(prompt.id)
        self._unsent_prompt_id = None
        self._watch_prompt(await opened.watch_prompt(prompt.id, is_stored_under_its_id=True), session)
        choices = prompt.choices.but("model", prompt.choices.model or self._model)
        await opened.send(replace(prompt, choices=choices), files, self._catalog)

    async def steer(self, session: Session, prompt: Prompt) -> None:
        await (await self._open(session)).steer(prompt, self._catalog)

    async def observe(self, session: Session, prompt_id: str, steer_ids: Sequence[str] = ()) -> Observation:
        opened, watcher = await self._open(session), self._prompt_watcher
        if watcher is None or watcher.prompt_id != prompt_id:
            watcher = await opened.watch_prompt(prompt_id, is_stored_under_its_id=False)
            self._watch_prompt(watcher, session)
        observation = await watcher.observe()
        if observation.next_prompt_id:  # the run has begun
            earlier = [steer_id for steer_id in steer_ids if await opened.came_before(steer_id, prompt_id)]
            observation = replace(observation, joined_prompt_ids=(*earlier, *observation.joined_prompt_ids))
        if observation.progress is not Progress.BUSY:
            await self._host.work_ended()
        return observation

    async def answer(self, session: Session, answer: Answer) -> None:
        if not self._host.has_ended:
            await (await self._open(session)).answer(answer)

    async def abort(self, session: Session) -> None:
        if not self._host.has_ended:
            await (await self._open(session)).abort()
        await self._host.work_ended()

    # Commands

    async def perform(self, job: jobs.Job) -> object:
        match job:
            case jobs.ReadCatalog(session):
                return await self._check_afresh(session, Choices())
            case jobs.Choose(session, choices):
                await self._check_afresh(session, choices)  # `prepare` applies them
            case jobs.ReadDiff(session, prompt_id):
                return await (await self._open(session)).diff(prompt_id)
            case jobs.Undo(session):
                return await (await self._open(session)).undo(job, self.perform)
            case jobs.Redo(session):
                await (await self._open(session)).redo(job, self.perform)
            case jobs.Compact(session, model):
                return await (await self._open(session)).compact(model)
            case jobs.ReadProjectCommands(_, mode):
                project = await (await self._reach()).locate()
                return await project.read_commands(mode, self._context.policy.is_confined)
            case jobs.ForgetWorktree(_, worktree):
                if self._directory:
                    self._directory.forget(worktree.directory)
                await self._host.forget(worktree, self._context.policy.workspace)
            case jobs.LocateSession(session):
                return await self._address_of(session)
            case jobs.RunProgram():
                return await self._host.run_program(job) or await (await self._reach()).configured.run(job)
            case _:
                raise Unsupported
        return None

    async def _check_afresh(self, session: Session | None, choices: Choices) -> Catalog:
        project, record = await (await self._reach()).locate(), None
        with suppress(Problem):  # the session only tells which model `auto` means
            record = await self._record(project, session)
        return await project.check(choices, record, fresh=True)

    async def _address_of(self, session: Session) -> SessionAddress:
        api, record = (await self._reach()).server.api, await (await self._open(session)).record()
        return SessionAddress(api.base_url, record["directory"], session.id, api.username, api.password)

    # Between turns

    def release(self) -> None:
        self._stop_watching_the_prompt()
        if self._directory and self._directory.server is self._host.server:
            self._directory.release()
        self._host.release()

    def watch(self, session: Session | None) -> None:
        self._idle_session = session
        if self._host.server is None:  # without a server, nothing can prompt the session
            return
        directory = self._use(self._host.server)
        if self._idle_watcher and self._idle_watcher.session == session:
            return
        self._note_session(session)
        self._stop_watching()
        if session:
            opened = self._open_in(directory.of(session), session)
            self._idle_watcher = IdleWatcher(directory.server, opened)
            may_have_missed_one = self._has_had_a_prompt and session.followed_prompt_id  # straight after ours
            self._idle_watcher.read(only_if_changed=not may_have_missed_one)
            self._has_had_a_prompt = False

    def server_changed(self) -> None:
        if self._idle_session:
            self.watch(self._idle_session)

    # The server and the session

    async def _reach(self, for_a_new_prompt: bool = False) -> RoomDirectory:
        directory = self._use(await self._host.reach(for_a_new_prompt))
        directory.keep()
        return directory

    def _use(self, server: Server) -> RoomDirectory:
        if self._directory is None or self._directory.server is not server:
            self._stop_watching()
            self._directory, self._catalog = RoomDirectory(server, self._context), None
        return self._directory

    async def _open(self, session: Session) -> OpenSession:
        return self._open_in((await self._reach()).of(session), session)

    def _open_in(self, project: Project, session: Session) -> OpenSession:
        assert self._directory
        return self._directory.server.open_session(project, session, self._context)

    async def _record(self, project: Project, session: Session | None) -> Json | None:
        """OpenCode's record of a session that this room can go on with."""
        if session is None:
            return None
        try:
            record = await self._open_in(project, session).record()
            if record["directory"] != project.directory:
                raise belongs_elsewhere(record["directory"], project.directory)
        except (SessionGone, Unreachable):
            raise
        except Problem as problem:
            raise not_resumed(session, problem) from problem
        return record

    def _note_session(self, session: Session | None) -> None:
        left_id, self._session_id = self._session_id, session.id if session else None
        if self._directory and left_id and left_id != self._session_id:
            self._directory.server.leave(left_id, self._context.room_id)

    def _watch_prompt(self, watcher: PromptWatcher, session: Session) -> None:
        self._note_session(session)
        self._stop_watching()
        self._idle_session, self._prompt_watcher, self._has_had_a_prompt = None, watcher, True

    def _stop_watching_the_prompt(self) -> None:
        if self._prompt_watcher:
            self._prompt_watcher.close()
            self._prompt_watcher = None

    def _stop_watching(self) -> None:
        self._stop_watching_the_prompt()
        if self._idle_watcher:
            self._idle_watcher.close()
            self._idle_watcher = None
