"""What a room does over one server's HTTP API, whether that server is shared or its own process's."""

import asyncio
from contextlib import suppress

from band_opencode.background.tasks import Tasks
from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem, SessionBusy, SessionGone, UnknownChoice, Unreachable
from band_opencode.core.state import Session
from band_opencode.runtimes.api1 import asks, directories, foreign_prompts, messages, permissions, prompts, transcript
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.asks import SessionTree
from band_opencode.runtimes.api1.foreign_prompts import IdleWatcher
from band_opencode.runtimes.api1.prompt_watcher import PromptWatcher
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.http.client import NotFound, route
from band_opencode.runtimes.http.rules import Rule
from band_opencode.runtimes.http.wording import belongs_elsewhere, not_resumed
from band_opencode.runtimes.protocol import Json, RoomContext


class SessionClient:
    def __init__(self, server: Server, tasks: Tasks, context: RoomContext) -> None:
        self.server = server
        self._tasks = tasks
        self._context = context
        self._room_instance: Instance | None = None
        self._worktree_directory: str | None = None  # that `_room_instance` was located for
        self._instance_lock = asyncio.Lock()
        self._watcher: PromptWatcher | None = None
        self._idle_watcher: IdleWatcher | None = None
        self._has_had_a_prompt = False  # since the room was last idle
        self._idle_after_id: str | None = None  # the last step of that prompt's run, if only idle was heard after it
        self._is_still_idle = False  # that step has just been read as the session's newest message
        self._message_id: str | None = None  # of the watched prompt, once it is known
        self._session_without_asks: str | None = None  # the id of one that is known to have none left over

    # Directories

    async def room_instance(self) -> Instance:
        """Where the room works now. A session from before a change of config may belong elsewhere."""
        async with self._instance_lock:
            worktree = self._context.worktree()
            directory = worktree.directory if worktree else None
            if self._room_instance is None or directory != self._worktree_directory:
                self._room_instance = await directories.locate(self.server, self._context.policy, directory)
                self._worktree_directory = directory
            return self._room_instance

    def instance(self, session: Session) -> Instance:
        return self._instance_of(session)

    def _instance_of(self, session: Session) -> Instance:
        policy = self._context.policy
        if not session.directory and self._room_instance:
            return self._room_instance
        return Instance(self.server.api, session.directory or policy.directory, policy.workspace)

    def project_instance(self) -> Instance:
        policy = self._context.policy
        return Instance(self.server.api, policy.directory, policy.workspace)

    def tree(self, session: Session) -> SessionTree:
        return SessionTree(self.server, self.instance(session), session.id, self._context.tools.name)

    # Between prompts

    def watch(self, session: Session | None) -> None:
        if self._idle_watcher and self._idle_watcher.session == session:
            return
        self.stop_watching()
        if self._idle_watcher:
            self._idle_watcher.close()
            self._idle_watcher = None
        if session is None:
            return
        instance, after_id = self._instance_of(session), self._newest_followed(session)
        self._idle_watcher = IdleWatcher(self.server, self._tasks, self._context, instance, session, after_id)
        if not (self._has_had_a_prompt and after_id):
            self._idle_watcher.read(only_if_busy=True)
        elif not self._idle_after_id:
            self._idle_watcher.read()  # another may have come straight after it
        self._has_had_a_prompt = False

    async def announce_foreign_prompts(self, session: Session) -> None:
        """In a session whose turns were never followed, only what is running counts."""
        instance, after_id, self._is_still_idle = self.instance(session), self._newest_followed(session), False
        if after_id or session.id in await instance.get("/session/status"):
            newest_id = await foreign_prompts.announce(instance, session.id, after_id, self._context)
            self._is_still_idle = newest_id is not None and newest_id == self._idle_after_id

    def _newest_followed(self, session: Session) -> str:
        """Over ACP, a prompt's message has a later id than the prompt itself."""
        return max(session.followed_prompt_id, self._message_id or "") if session.followed_prompt_id else ""

    # Before a prompt

    async def stored(self, session: Session | None) -> Json | None:
        """OpenCode's record of a session that this room can go on with."""
        if session is None:
            return None
        instance = await self.room_instance()
        try:
            stored: Json = await instance.get(route("session", session.id))
            if stored["directory"] != instance.directory:
                raise belongs_elsewhere(stored["directory"], instance.directory)
        except (SessionGone, Unreachable):
            raise
        except Problem as problem:
            raise not_resumed(session, problem) from problem
        return stored

    async def check(self, stored: Json | None, choices: Choices) -> Catalog:
        try:
            return await self._check(stored, choices, fresh=False)
        except UnknownChoice:
            return await self._check(stored, choices, fresh=True)

    async def check_afresh(self, session: Session | None, choices: Choices) -> Catalog:
        stored = None
        with suppress(Problem):  # the session only tells which model `auto` means
            stored = await self.stored(session)
        return await self._check(stored, choices, fresh=True)

    async def _check(self, stored: Json | None, choices: Choices, fresh: bool) -> Catalog:
        catalog = (await self.server.project(await self.room_instance()).config(fresh)).catalog(choices.mode, stored)
        catalog.check(choices)
        return catalog

    async def rules(self, mode: str | None) -> list[Rule]:
        config = await self.server.project(await self.room_instance()).config()
        is_attended = self._context.policy.approval_mode != "auto_accept"
        return permissions.session_rules(self._context.tools, config.rules(mode), is_attended)

    async def make_ready(self, stored: Json, mode: str | None) -> None:
        """Leave a session that has been used with no asks, and with the rules for this mode."""
        instance = await self.room_instance()
        is_still_idle, self._is_still_idle = self._is_still_idle, False
        if not is_still_idle and stored["id"] in await instance.get("/session/status"):
            raise SessionBusy("The session is busy.")
        if self._session_without_asks != stored["id"]:
            await self.tree(Session(stored["id"], instance.directory)).reject_leftovers()
        await permissions.enforce(instance, stored, await self.rules(mode))

    # During a prompt

    @property
    def is_prompt_stored(self) -> bool:
        return self._message_id is not None

    def watch_prompt(self, session: Session, prompt_id: str, message_id: str | None) -> PromptWatcher:
        self.watch(None)
        self._has_had_a_prompt = True
        self._watcher = PromptWatcher(self.tree(session), self._tasks, self._context, prompt_id, message_id)
        self._message_id, self._session_without_asks = message_id, None
        return self._watcher

    def stop_watching(self) -> None:
        if self._watcher:
            ending = self._watcher.ending
            self._idle_after_id = ending.step_id if ending.is_complete else None
            self._watcher.close()
            self._watcher = None

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        watcher = self._watcher
        if watcher is None or watcher.prompt_id != prompt_id:
            watcher = self.watch_prompt(session, prompt_id, None)
        if not self._message_id and (found := await prompts.find(self.instance(session), session.id, prompt_id)):
            watcher = self.watch_prompt(session, prompt_id, found)
        observation = await watcher.observe()
        ended_well = observation.progress is Progress.ENDED and not observation.error
        self._session_without_asks = session.id if ended_well else None
        return observation

    async def add_prompt(self, session: Session, prompt: Prompt) -> None:
        with suppress(NotFound):  # storing it again would put it behind later ones
            await messages.one(self.instance(session), session.id, prompt.id)
            return
        body = prompts.body(prompt, "", ())
        body["parts"][0]["metadata"] = transcript.STEER_MARK
        await self.instance(session).post(route("session", session.id, "prompt_async"), body)

    async def abort(self, session: Session) -> None:
        await self.instance(session).post(route("session", session.id, "abort"))
        await self.tree(session).reject_leftovers()

    async def answer(self, session: Session, answer: Answer) -> None:
        await asks.send_answer(self.instance(session), answer)
