"""A room's side of a shared server."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from band_opencode.core import attachments
from band_opencode.core.asks import Answer
from band_opencode.core.choices import Catalog, Choices
from band_opencode.core.effects import Prompt
from band_opencode.core.observations import FileChange, Observation, Progress
from band_opencode.core.problems import Misfit, Problem, SessionBusy, SessionGone, Unreachable
from band_opencode.core.state import Session
from band_opencode.core.text import code
from band_opencode.core.usage import Usage
from band_opencode.runtimes import Seat
from band_opencode.runtimes.serve import asks, directories, history, permissions, prompts
from band_opencode.runtimes.serve.api import Instance, route
from band_opencode.runtimes.serve.asks import Family
from band_opencode.runtimes.serve.follower import Follower, drop_files
from band_opencode.runtimes.serve.server import Server

Json = dict[str, Any]


class ServeWorkspace:
    def __init__(self, server: Server, release_after_s: float, seat: Seat) -> None:
        self._server = server
        self._release_after_s = release_after_s
        self._seat = seat
        self._home: Instance | None = None
        self._home_lock = asyncio.Lock()
        self._follower: Follower | None = None
        self._tidy_session_id: str | None = None  # known to have no asks left over
        self._catalog: Catalog | None = None  # as of the last `prepare`
        self._release: asyncio.Task[None] | None = None

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        self._stop_following()
        home, tools = await self._go_home(), self._seat.tools
        project = self._server.project(home)
        stored, statuses, _ = await asyncio.gather(
            self._resume(home, session), home.get("/session/status"), project.ensure_tools(tools)
        )
        try:
            self._catalog = await self._check(home, stored, choices, fresh=False)
        except Misfit:
            self._catalog = await self._check(home, stored, choices, fresh=True)
        is_attended = self._seat.policy.approval_mode != "auto_accept"
        rules = permissions.session_rules(tools, (await project.config()).rules(choices.mode), is_attended)
        if stored is None:
            stored = await home.post("/session", {"title": self._seat.title, "permission": rules})
        elif stored["id"] in statuses:
            raise SessionBusy("The session is busy.")
        else:
            if self._tidy_session_id != stored["id"]:
                await self._family(home, stored["id"]).reject_leftovers()
            await permissions.enforce(home, stored, rules)
        return Session(stored["id"], home.directory), prompts.new_id()

    async def _resume(self, home: Instance, session: Session | None) -> Json | None:
        if session is None:
            return None
        try:
            stored: Json = await home.get(route("session", session.id))
            if stored["directory"] != home.directory:
                where = f"{code(stored['directory'], 300)}, and this room now works in {code(home.directory, 300)}"
                raise Problem(f"It belongs to {where}.")
        except (SessionGone, Unreachable):
            raise
        except Problem as problem:
            text = f"I could not resume session {code(session.id)}. {problem} I have kept it; `/new` starts afresh."
            raise Problem(text, problem.code) from problem
        return stored

    async def _check(self, home: Instance, stored: Json | None, choices: Choices, fresh: bool) -> Catalog:
        catalog = (await self._server.project(home).config(fresh)).catalog(choices.mode, stored)
        catalog.check(choices)
        return catalog

    async def send(self, session: Session, prompt: Prompt, files: Sequence[attachments.File]) -> None:
        self._stop_following()
        family, self._tidy_session_id = self._follow(session, prompt.id).family, None
        model = self._catalog.model_for(prompt.choices) if self._catalog else None
        if prompt.without_media:
            await drop_files(family, prompt.id)
        about_files, media = attachments.present(files, model.media if model and not prompt.without_media else ())
        await family.instance.post(
            route("session", session.id, "prompt_async"), prompts.body(prompt, about_files, media)
        )

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        seen = await self._follow(session, prompt_id).observe()
        self._tidy_session_id = session.id if seen.progress is Progress.ENDED and not seen.error else None
        return seen

    async def answer(self, session: Session, answer: Answer) -> None:
        await asks.give(self._instance(session), answer)

    async def abort(self, session: Session) -> None:
        instance = self._instance(session)
        await instance.post(route("session", session.id, "abort"))
        await self._family(instance, session.id).reject_leftovers()

    async def catalog(self, session: Session | None) -> Catalog:
        return await self._read_afresh(session, Choices())

    async def choose(self, session: Session | None, choices: Choices) -> None:
        await self._read_afresh(session, choices)  # choices travel with each prompt, so checking them is enough

    async def _read_afresh(self, session: Session | None, choices: Choices) -> Catalog:
        home, stored = await self._go_home(), None
        with suppress(Problem):  # the session only tells which model `auto` means
            stored = await self._resume(home, session)
        return await self._check(home, stored, choices, fresh=True)

    async def diff(self, session: Session, prompt_id: str) -> list[FileChange]:
        return await history.diff(self._instance(session), session.id, prompt_id)

    async def undo(self, session: Session, prompt_id: str) -> None:
        await history.undo(self._instance(session), session.id, prompt_id)

    async def redo(self, session: Session) -> None:
        await history.redo(self._instance(session), session.id)

    async def compact(self, session: Session, model: str) -> Usage:
        return await history.compact(self._instance(session), session.id, model)

    def rest(self) -> None:
        worktree = self._follower.family.instance if self._follower else self._home
        self._stop_following()
        if worktree and self._seat.policy.isolation == "worktree" and self._release is None:
            self._release = asyncio.create_task(self._release_later(worktree))

    async def _release_later(self, worktree: Instance) -> None:
        """Free an idle worktree's memory in OpenCode. Its files stay."""
        await asyncio.sleep(self._release_after_s)
        self._release = None  # from here on a new call waits for the lock, and does not cancel this
        async with self._home_lock:
            with suppress(Problem):
                if not await worktree.get("/session/status"):
                    await worktree.post("/instance/dispose")
                    self._server.project(worktree).doubt()

    def _stay_loaded(self) -> None:
        if self._release:
            self._release.cancel()
            self._release = None

    async def _go_home(self) -> Instance:
        self._stay_loaded()
        async with self._home_lock:
            self._home = self._home or await directories.locate(self._server, self._seat)
            return self._home

    def _instance(self, session: Session) -> Instance:
        self._stay_loaded()
        return Instance(self._server.api, session.directory, self._seat.policy.workspace)

    def _family(self, instance: Instance, session_id: str) -> Family:
        return Family(self._server, instance, session_id, self._seat.tools.name)

    def _follow(self, session: Session, prompt_id: str) -> Follower:
        if self._follower is None or self._follower.prompt_id != prompt_id:
            self._stop_following()
            self._follower = Follower(self._family(self._instance(session), session.id), self._seat, prompt_id)
        return self._follower

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.close()
            self._follower = None
