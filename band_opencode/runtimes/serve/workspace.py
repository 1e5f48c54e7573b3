"""A room's side of a shared server."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from band_opencode.core import attachments
from band_opencode.core.choices import Catalog, Choices
from band_opencode.core.effects import Prompt
from band_opencode.core.problems import Problem
from band_opencode.core.state import Session
from band_opencode.runtimes import Seat
from band_opencode.runtimes.serve import directories, prompts
from band_opencode.runtimes.serve.api import Instance, route
from band_opencode.runtimes.serve.desk import Desk
from band_opencode.runtimes.serve.follower import drop_files
from band_opencode.runtimes.serve.server import Server


class ServeWorkspace(Desk):
    def __init__(self, server: Server, release_after_s: float, seat: Seat) -> None:
        super().__init__(server, seat)
        self._release_after_s = release_after_s
        self._catalog: Catalog | None = None  # as of the last `prepare`
        self._release: asyncio.Task[None] | None = None

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        self.stop_following()
        if session is None:
            self._home = None  # its worktree may have been removed since
        home = await self.home()
        stored, _ = await asyncio.gather(self.stored(session), self.server.project(home).ensure_tools(self._seat.tools))
        self._catalog = await self.check(stored, choices)
        if stored is None:
            stored = await home.post(
                "/session", {"title": self._seat.title, "permission": await self.rules(choices.mode)}
            )
        else:
            await self.make_ready(stored, choices.mode)
        return Session(stored["id"], home.directory), prompts.new_id()

    async def send(self, session: Session, prompt: Prompt, files: Sequence[attachments.File]) -> None:
        if self._catalog and not prompt.choices.model:
            prompt = replace(prompt, choices=prompt.choices.but("model", self._catalog.stand_in()))
        family = self.follow(session, prompt.id, prompt.id).family
        model = self._catalog.model_for(prompt.choices) if self._catalog else None
        if prompt.without_media:
            await drop_files(family, prompt.id)
        about_files, media = attachments.present(files, model.media if model and not prompt.without_media else ())
        await family.instance.post(
            route("session", session.id, "prompt_async"), prompts.body(prompt, about_files, media)
        )

    async def abort(self, session: Session) -> None:
        await self.instance(session).post(route("session", session.id, "abort"))
        await self.family(session).reject_leftovers()

    async def catalog(self, session: Session | None) -> Catalog:
        return await self.check_afresh(session, Choices())

    async def choose(self, session: Session | None, choices: Choices) -> None:
        await self.check_afresh(session, choices)  # choices travel with each prompt, so checking them is enough

    def rest(self) -> None:
        worktree = self._follower.family.instance if self._follower else self._home
        self.stop_following()
        if worktree and self._seat.policy.isolation == "worktree" and self._release is None:
            self._release = asyncio.create_task(self._release_later(worktree))

    async def home(self) -> Instance:
        self._stay_loaded()
        return await super().home()

    def instance(self, session: Session) -> Instance:
        self._stay_loaded()
        return super().instance(session)

    async def _release_later(self, worktree: Instance) -> None:
        """Free an idle worktree's memory in OpenCode. Its files stay."""
        await asyncio.sleep(self._release_after_s)
        self._release = None  # from here on a new call waits for the lock, and does not cancel this
        async with self._home_lock:
            with suppress(Problem):
                if not await worktree.get("/session/status"):
                    await directories.unload(worktree)
                    self.server.project(worktree).doubt()

    def _stay_loaded(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None
