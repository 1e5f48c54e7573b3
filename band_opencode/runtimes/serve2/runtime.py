"""A room's side of a server."""

import asyncio
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress

import structlog

from band_opencode.background.tasks import Tasks
from band_opencode.core import jobs
from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.model import attachments
from band_opencode.core.model.addresses import SessionAddress
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import Observation
from band_opencode.core.model.problems import Problem, SessionBusy, Unsupported
from band_opencode.core.state import Session
from band_opencode.runtimes.http.client import NoAnswer, route
from band_opencode.runtimes.http.prompt_ids import new_id
from band_opencode.runtimes.protocol import Json, RoomContext
from band_opencode.runtimes.serve2 import foreign_prompts, history, programs, project_commands, sessions, transcript
from band_opencode.runtimes.serve2.activity import ActivityReader
from band_opencode.runtimes.serve2.asks import SessionTree
from band_opencode.runtimes.serve2.foreign_prompts import IdleWatcher
from band_opencode.runtimes.serve2.project import Project
from band_opencode.runtimes.serve2.prompt_watcher import PromptWatcher
from band_opencode.runtimes.serve2.server import Server

log = structlog.get_logger()

WIND_DOWN_S = 5


class ServeRuntime:
    def __init__(self, server: Server, tasks: Tasks, release_after_s: float, context: RoomContext) -> None:
        self._server = server
        self._api = server.api
        self._tasks = tasks
        self._release_after_s = release_after_s
        self._context = context
        self._located: tuple[str | None, Project] | None = None  # with the worktree that it was located for
        self._catalog: Catalog | None = None  # as of the last `prepare`
        self._system: tuple[str, str] | None = None  # the last session to be given a system text, and that text
        self._session_id: str | None = None  # the room's, when last seen
        self._watcher: PromptWatcher | None = None
        self._idle_watcher: IdleWatcher | None = None
        self._has_had_a_prompt = False  # since the room was last idle
        self._release: asyncio.Task[None] | None = None
        self._release_lock = asyncio.Lock()

    # A turn

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        self._stop_watching()
        self._move_to(session)
        if session and (leaving := self._server.leaving.get(session.id)):
            await asyncio.wait([leaving])  # or it would overwrite this turn's rules
        if session is None:
            self._located = None  # its worktree may have been removed since
        project = await self._room_project()
        await project.ensure_tools(self._context.tools)
        record, busy = await asyncio.gather(sessions.stored(project, session), self._server.busy())
        if session and record:
            is_busy = session.id in busy and record["time"].get("idle", 0) <= record["time"].get("busy", 0)
            if is_busy or session.followed_prompt_id:
                await foreign_prompts.announce(self._api, session, self._context)
            if is_busy:
                raise SessionBusy("The session is busy.")
        session_id, self._catalog = await sessions.make_ready(project, record, self._context, choices)
        return Session(session_id, project.location.directory), new_id()

    async def send(self, session: Session, prompt: Prompt, files: Sequence[attachments.File]) -> None:
        if self._system != (session.id, prompt.system):
            path = route("experimental", "session", session.id, "instructions", "entries", "band")
            await self._api.send("PUT", path, {"value": prompt.system})
            self._system = session.id, prompt.system
        model = self._catalog.model_for(prompt.choices) if self._catalog else None
        about_files, media = attachments.present(files, model.media if model and not prompt.without_media else ())
        if prompt.without_media:  # OpenCode would keep the prompt as it first came
            await self._api.send("DELETE", route("session", session.id, "inbox", prompt.id))
        await self._watch_prompt(session, prompt.id)
        await self._post_prompt(session, prompt.id, prompt.text + about_files, media)

    async def steer(self, session: Session, prompt: Prompt) -> None:
        await self._post_prompt(session, prompt.id, prompt.text, ())

    async def _post_prompt(self, session: Session, id: str, text: str, media: Sequence[attachments.File]) -> None:
        """OpenCode takes each id once. A `file://` address would get round the session's rules."""
        files = [
            {
                "uri": f"data:{file.media_type};base64,{b64encode(file.data or b'').decode()}",
                "name": file.attachment.name,
            }
            for file in media
        ]
        body: Json = {"id": id, "text": text, "delivery": "steer", "metadata": transcript.OURS}
        await self._api.post(route("session", session.id, "prompt"), body | {"files": files} if files else body)

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        watcher = self._watcher
        if watcher is None or watcher.prompt_id != prompt_id:
            await sessions.stored(self._project_of(session), session)  # it may be one that OpenCode 1 began
            watcher = await self._watch_prompt(session, prompt_id)
        return await watcher.observe()

    async def answer(self, session: Session, answer: Answer) -> None:
        await self._tree(session).answer(answer)

    async def abort(self, session: Session) -> None:
        """A steer that is waiting stays in the session, and the model gets it with the next prompt."""
        await self._api.post(route("session", session.id, "interrupt"))
        with suppress(NoAnswer):  # the room aborts again for as long as it is busy
            await self._api.wait_until_idle(session.id, WIND_DOWN_S)

    async def _watch_prompt(self, session: Session, prompt_id: str) -> PromptWatcher:
        tree = self._tree(session)
        reader = ActivityReader(self._context.tools.name, tree.project.location.directory, await tree.project.root())
        self._move_to(session)
        self._stop_watching()
        self._stop_idle_watching()
        self._has_had_a_prompt = True
        self._watcher = PromptWatcher(tree, self._context, reader, prompt_id)
        return self._watcher

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    # Commands

    async def perform(self, job: jobs.Job) -> object:
        match job:
            case jobs.ReadCatalog(session):
                return await self._read_catalog(session, None)
            case jobs.Choose(session, choices):
                (await self._read_catalog(session, choices.mode)).check(choices)  # `prepare` applies them
            case jobs.ReadDiff(session, prompt_id):
                return await history.diff(self._api, session.id, prompt_id)
            case jobs.Undo(session, prompt_id):
                await history.undo(self._project_of(session).location, session.id, prompt_id)
            case jobs.Redo(session):
                await history.redo(self._project_of(session).location, session.id)
            case jobs.Compact(session):
                return await history.compact(self._api, session.id)
            case jobs.ReadProjectCommands(_, mode):
                return await project_commands.read(await self._room_project(), mode, self._context.policy.confine)
            case jobs.LocateSession(session):
                api, directory = self._api, (await self._api.get(route("session", session.id)))["location"]["directory"]
                return SessionAddress(api.base_url, directory, session.id, api.username, api.password)
            case jobs.RunProgram(_, argv, directory, timeout_s, environment):
                location = self._server.project(self._context.policy.directory).location
                return await programs.run(location, argv, timeout_s, directory=directory, environment=environment)
            case _:
                raise Unsupported
        return None

    async def _read_catalog(self, session: Session | None, mode: str | None) -> Catalog:
        project, record = await self._room_project(), None
        with suppress(Problem):  # the session only tells which model `auto` means
            record = await sessions.stored(project, session)
        return (await project.config(fresh=True)).catalog(mode, record)

    # Between turns

    def watch(self, session: Session | None) -> None:
        if self._idle_watcher and self._idle_watcher.session == session:
            return
        self._move_to(session)
        self._stop_watching()
        self._stop_idle_watching()
        if session:
            self._idle_watcher = IdleWatcher(self._server, self._tasks, self._context, session)
            may_have_missed_one = self._has_had_a_prompt and session.followed_prompt_id  # straight after ours
            self._idle_watcher.read(only_if_busy=not may_have_missed_one)
            self._has_had_a_prompt = False

    def _stop_idle_watching(self) -> None:
        if self._idle_watcher:
            self._idle_watcher.close()
            self._idle_watcher = None

    def _move_to(self, session: Session | None) -> None:
        left_id, self._session_id = self._session_id, session.id if session else None
        if left_id and left_id != self._session_id:
            leaving = self._server.leaving
            leaving[left_id] = self._tasks.spawn(sessions.leave(self._api, left_id), room=self._context.room_id)
            leaving[left_id].add_done_callback(lambda _: leaving.pop(left_id, None))

    def release(self) -> None:
        self._stop_watching()
        if self._located and self._located[0] and self._release is None:
            self._release = self._tasks.spawn(self._release_later(self._located[1]), room=self._context.room_id)

    async def _release_later(self, worktree: Project) -> None:
        """Free an idle worktree's memory in OpenCode. Its files stay."""
        await asyncio.sleep(self._release_after_s)
        self._release, location = None, worktree.location  # from here on a new call waits for the lock
        async with self._release_lock:
            try:
                has_commands = any(shell["status"] == "running" for shell in await location.get("/shell"))
                sessions_here = await self._api.get("/session", directory=location.directory)
                if not has_commands and not {session["id"] for session in sessions_here} & await self._server.busy():
                    await location.send("DELETE", "/debug/location")
            except Problem as problem:
                log.info("could not release an idle worktree", cause=str(problem))

    # Directories

    async def _room_project(self) -> Project:
        """Where the room works now. A session from before a change of config may belong elsewhere."""
        self._cancel_release()
        async with self._release_lock:
            worktree = self._context.worktree()
            directory = worktree.directory if worktree else None
            if self._located is None or self._located[0] != directory:
                self._located = directory, await sessions.locate(self._server, self._context.policy, directory)
            return self._located[1]

    def _project_of(self, session: Session) -> Project:
        self._cancel_release()
        if not session.directory and self._located:
            return self._located[1]
        return self._server.project(session.directory or self._context.policy.directory)

    def _tree(self, session: Session) -> SessionTree:
        return SessionTree(self._server, self._project_of(session), session.id, self._context.tools.name)

    def _cancel_release(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None
