"""A room's side of a shared server."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import structlog

from band_opencode.background.tasks import Tasks
from band_opencode.core.effects import Prompt
from band_opencode.core.jobs import Job
from band_opencode.core.model import attachments
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.problems import Problem
from band_opencode.core.state import Session
from band_opencode.runtimes.api1 import jobs, messages, prompts, transcript
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.api1.prompt_watcher import drop_files
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.api1.session_client import SessionClient
from band_opencode.runtimes.api1.stored_copy import StoredCopy
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.http.prompt_ids import new_id
from band_opencode.runtimes.protocol import RoomContext

log = structlog.get_logger()


class ServeRuntime(SessionClient):
    def __init__(self, server: Server, tasks: Tasks, release_after_s: float, context: RoomContext) -> None:
        super().__init__(server, tasks, context)
        self._release_after_s = release_after_s
        self._catalog: Catalog | None = None  # as of the last `prepare`
        self._new_prompt_id: str | None = None  # likewise
        self._release: asyncio.Task[None] | None = None

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        self.stop_watching()
        if session is None:
            self._room_instance = None  # its worktree may have been removed since
        instance = await self.room_instance()
        stored, _ = await asyncio.gather(
            self.stored(session), self.server.project(instance).ensure_tools(self._context.tools)
        )
        if session:
            await self.announce_foreign_prompts(session)
        self._catalog = await self.check(stored, choices)
        if stored is None:
            stored = await instance.post(
                "/session", {"title": self._context.title, "permission": await self.rules(choices.mode)}
            )
        else:
            await self.make_ready(stored, choices.mode)
        self._new_prompt_id = new_id()
        return Session(stored["id"], instance.directory), self._new_prompt_id

    async def send(self, session: Session, prompt: Prompt, files: Sequence[attachments.File]) -> None:
        if self._catalog and not prompt.choices.model:
            prompt = replace(prompt, choices=prompt.choices.but("model", self._catalog.stand_in()))
        if prompt.id != self._new_prompt_id:
            await self._remove_if_overtaken(session, prompt.id)
        watcher = self.watch_prompt(session, prompt.id, prompt.id)
        if prompt.id == self._new_prompt_id:
            watcher.stored_copy = StoredCopy(prompt.id)
        tree = watcher.tree
        model = self._catalog.model_for(prompt.choices) if self._catalog else None
        if prompt.without_media:
            await drop_files(tree, prompt.id)
        about_files, media = attachments.present(files, model.media if model and not prompt.without_media else ())
        await tree.instance.post(route("session", session.id, "prompt_async"), prompts.body(prompt, about_files, media))

    async def _remove_if_overtaken(self, session: Session, prompt_id: str) -> None:
        """OpenCode runs only the newest prompt, so one that never ran has to be stored anew behind any others."""
        stored = await messages.since(self.instance(session), session.id, prompt_id)
        if len(transcript.ours(stored)) == 1 < len(stored):
            await self.instance(session).call("DELETE", route("session", session.id, "message", prompt_id))

    async def steer(self, session: Session, prompt: Prompt) -> None:
        if self._catalog and not prompt.choices.model:
            prompt = replace(prompt, choices=prompt.choices.but("model", self._catalog.stand_in()))
        await self.add_prompt(session, prompt)

    async def perform(self, job: Job) -> object:
        return await jobs.perform(self, job)

    def release(self) -> None:
        worktree = self._watcher.tree.instance if self._watcher else self._room_instance
        self.stop_watching()
        if worktree and self._worktree_directory and self._release is None:
            self._release = self._tasks.spawn(self._release_later(worktree), room=self._context.room_id)

    async def room_instance(self) -> Instance:
        self._cancel_release()
        return await super().room_instance()

    def instance(self, session: Session) -> Instance:
        self._cancel_release()
        return super().instance(session)

    async def _release_later(self, worktree: Instance) -> None:
        """Free an idle worktree's memory in OpenCode. Its files stay."""
        await asyncio.sleep(self._release_after_s)
        self._release = None  # from here on a new call waits for the lock, and does not cancel this
        async with self._instance_lock:
            try:
                if not await worktree.get("/session/status"):
                    await worktree.unload()
                    self.server.project(worktree).invalidate()
            except Problem as problem:
                log.info("could not release an idle worktree", cause=str(problem))

    def _cancel_release(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None
