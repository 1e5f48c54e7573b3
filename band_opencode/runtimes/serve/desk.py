"""What a room does over one server's HTTP API, whether that server is shared or its own process's."""

import asyncio
from contextlib import suppress

from band_opencode.core.asks import Answer
from band_opencode.core.choices import Catalog, Choices
from band_opencode.core.observations import FileChange, Observation, Progress
from band_opencode.core.problems import Misfit, Problem, SessionBusy, SessionGone, Unreachable
from band_opencode.core.state import Session
from band_opencode.core.text import code
from band_opencode.core.usage import Usage
from band_opencode.runtimes import Json, Seat
from band_opencode.runtimes.serve import asks, directories, history, permissions, prompts
from band_opencode.runtimes.serve.api import Instance, route
from band_opencode.runtimes.serve.asks import Family
from band_opencode.runtimes.serve.follower import Follower
from band_opencode.runtimes.serve.server import Server


def not_resumed(session: Session, cause: Problem) -> Problem:
    text = f"I could not resume session {code(session.id)}. {cause} I have kept it; `/new` starts afresh."
    return Problem(text, cause.code)


class Desk:
    def __init__(self, server: Server, seat: Seat) -> None:
        self.server = server
        self._seat = seat
        self._home: Instance | None = None
        self._home_lock = asyncio.Lock()
        self._follower: Follower | None = None
        self._message_id: str | None = None  # of the followed prompt, once it is known
        self._tidy_session_id: str | None = None  # known to have no asks left over

    # Places

    async def home(self) -> Instance:
        async with self._home_lock:
            self._home = self._home or await directories.locate(self.server, self._seat)
            return self._home

    def instance(self, session: Session) -> Instance:
        return Instance(self.server.api, session.directory, self._seat.policy.workspace)

    def family(self, session: Session) -> Family:
        return Family(self.server, self.instance(session), session.id, self._seat.tools.name)

    # Before a prompt

    async def stored(self, session: Session | None) -> Json | None:
        """OpenCode's record of a session that this room can go on with."""
        if session is None:
            return None
        home = await self.home()
        try:
            stored: Json = await home.get(route("session", session.id))
            if stored["directory"] != home.directory:
                where = f"{code(stored['directory'], 300)}, and this room now works in {code(home.directory, 300)}"
                raise Problem(f"It belongs to {where}.")
        except (SessionGone, Unreachable):
            raise
        except Problem as problem:
            raise not_resumed(session, problem) from problem
        return stored

    async def check(self, stored: Json | None, choices: Choices) -> Catalog:
        try:
            return await self._check(stored, choices, fresh=False)
        except Misfit:
            return await self._check(stored, choices, fresh=True)

    async def check_afresh(self, session: Session | None, choices: Choices) -> Catalog:
        stored = None
        with suppress(Problem):  # the session only tells which model `auto` means
            stored = await self.stored(session)
        return await self._check(stored, choices, fresh=True)

    async def _check(self, stored: Json | None, choices: Choices, fresh: bool) -> Catalog:
        catalog = (await self.server.project(await self.home()).config(fresh)).catalog(choices.mode, stored)
        catalog.check(choices)
        return catalog

    async def rules(self, mode: str | None) -> list[permissions.Rule]:
        config = await self.server.project(await self.home()).config()
        is_attended = self._seat.policy.approval_mode != "auto_accept"
        return permissions.session_rules(self._seat.tools, config.rules(mode), is_attended)

    async def make_ready(self, stored: Json, mode: str | None) -> None:
        """Leave a session that has been used with no asks, and with the rules for this mode."""
        home = await self.home()
        if stored["id"] in await home.get("/session/status"):
            raise SessionBusy("The session is busy.")
        if self._tidy_session_id != stored["id"]:
            await self.family(Session(stored["id"], home.directory)).reject_leftovers()
        await permissions.enforce(home, stored, await self.rules(mode))

    # During a prompt

    @property
    def is_prompt_stored(self) -> bool:
        return self._message_id is not None

    def follow(self, session: Session, prompt_id: str, message_id: str | None) -> Follower:
        self.stop_following()
        self._follower = Follower(self.family(session), self._seat, prompt_id, message_id)
        self._message_id, self._tidy_session_id = message_id, None
        return self._follower

    def stop_following(self) -> None:
        if self._follower:
            self._follower.close()
            self._follower = None

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        follower = self._follower
        if follower is None or follower.prompt_id != prompt_id:
            follower = self.follow(session, prompt_id, None)
        if not self._message_id and (found := await prompts.find(self.instance(session), session.id, prompt_id)):
            follower = self.follow(session, prompt_id, found)
        seen = await follower.observe()
        self._tidy_session_id = session.id if seen.progress is Progress.ENDED and not seen.error else None
        return seen

    async def answer(self, session: Session, answer: Answer) -> None:
        await asks.give(self.instance(session), answer)

    # Past turns

    async def diff(self, session: Session, prompt_id: str) -> list[FileChange]:
        return await history.diff(self.instance(session), session.id, await self._message_of(session, prompt_id))

    async def undo(self, session: Session, prompt_id: str) -> None:
        await history.undo(self.instance(session), session.id, await self._message_of(session, prompt_id))

    async def redo(self, session: Session) -> None:
        await history.redo(self.instance(session), session.id)

    async def compact(self, session: Session, model: str) -> Usage:
        return await history.compact(self.instance(session), session.id, model)

    async def _message_of(self, session: Session, prompt_id: str) -> str:
        return await prompts.find(self.instance(session), session.id, prompt_id) or prompt_id
