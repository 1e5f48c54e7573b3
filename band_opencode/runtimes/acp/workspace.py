"""A room's side of the acp runtime: it gets a process when it needs one, and knows when to replace it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import structlog

from band_opencode.core.asks import Answer
from band_opencode.core.attachments import File
from band_opencode.core.choices import Catalog, Choices
from band_opencode.core.effects import Prompt
from band_opencode.core.events import Hint
from band_opencode.core.observations import FileChange, Observation, Progress
from band_opencode.core.problems import Problem, SessionGone
from band_opencode.core.state import Session
from band_opencode.core.usage import Usage
from band_opencode.runtimes import Seat
from band_opencode.runtimes.acp.agent import CHANGE_TIMEOUT_S, Agent
from band_opencode.runtimes.acp.launcher import Launcher
from band_opencode.runtimes.acp.link import Broken
from band_opencode.runtimes.acp.pool import Lease, Pool
from band_opencode.runtimes.serve import prompts
from band_opencode.runtimes.serve.desk import not_resumed

log = structlog.get_logger()

ADMISSION_S = 5


class Tenancy:
    """One process's life, from the room's first asking for it."""

    def __init__(self, launcher: Launcher, pool: Pool, seat: Seat) -> None:
        self.agent: Agent | None = None
        self._failure: Problem = Broken("OpenCode's process ended. Try again.")
        self._is_decided = asyncio.Event()
        self.lease: Lease = pool.join(lambda: self._run(launcher, seat))
        self.lease.task.add_done_callback(lambda _: self._is_decided.set())

    async def ready(self) -> Agent:
        await self.lease.use()
        await self._is_decided.wait()
        if self.agent is None:
            raise self._failure
        return self.agent

    async def _run(self, launcher: Launcher, seat: Seat) -> None:
        structlog.contextvars.unbind_contextvars("turn")
        try:
            async with launcher.run(seat, self.lease.end) as self.agent:
                self._is_decided.set()
                await asyncio.Future()
        except Problem as problem:
            self._failure = problem
        except OSError as error:
            self._failure = Problem(f"I could not start OpenCode: {error.strerror}.")
        finally:
            if self.agent:
                self.agent = None
                asyncio.get_running_loop().call_soon(seat.notify, Hint())


class AcpWorkspace:
    def __init__(self, launcher: Launcher, pool: Pool, seat: Seat) -> None:
        self._launcher = launcher
        self._pool = pool
        self._seat = seat
        self._tenancy: Tenancy | None = None
        self._writer = asyncio.Lock()  # prompts and changes reach the session one at a time, in order
        self._is_stopped_for_good = False  # the last prompt was aborted, and its process is gone
        self._unstarted_prompt_id: str | None = None  # known never to have begun
        self._calls = 0  # a command can be using the process beside the turn

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        if (agent := self._running()) and (self._is_spent(agent, session) or not await agent.link.cancel()):
            self._end_process()
        try:
            ready = await self._prepare(session, choices)
        except Broken:
            ready = await self._prepare(session, choices)
        return ready, prompts.new_id()

    def _is_spent(self, agent: Agent, session: Session | None) -> bool:
        """A process serves one session, and between prompts it makes way for a room that is waiting."""
        if agent.link.prompt_id is None or self._calls:
            return False
        is_other_session = session is None or session.id != agent.link.session_id
        return is_other_session or agent.has_bad_login or agent.lacks_options or self._pool.shortfall > 0

    async def _prepare(self, session: Session | None, choices: Choices) -> Session:
        async with self._process(session) as agent, self._writer:
            return await agent.prepare(session, choices)

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        self._is_stopped_for_good, self._unstarted_prompt_id = False, prompt.id
        async with self._process(session) as agent, self._writer:
            await agent.send(session, prompt, files)
        self._unstarted_prompt_id = None

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        if self._is_stopped_for_good:  # not worth a process, or a wait in line for one
            return Observation(Progress.LOST if prompt_id == self._unstarted_prompt_id else Progress.CUT)
        async with self._process(session) as agent:
            seen = await agent.observe(session, prompt_id)
        self._unstarted_prompt_id = prompt_id if seen.progress is Progress.LOST else None
        return seen

    async def answer(self, session: Session, answer: Answer) -> None:
        if self._running():  # asks die with their process
            async with self._process(session) as agent:
                await agent.answer(session, answer)

    async def abort(self, session: Session) -> None:
        if (agent := self._running()) is None:
            self._is_stopped_for_good = True
        elif await agent.link.cancel():
            await agent.desk.family(session).reject_leftovers()
        else:
            log.warning("opencode acp ignored a cancel; ending it")
            self._is_stopped_for_good = agent.desk.is_prompt_stored  # otherwise a new process may tell if it began
        await self._wait_for_exit()

    async def catalog(self, session: Session | None) -> Catalog:
        if (agent := self._running()) and agent.lacks_options:
            if agent.link.is_prompting:
                raise Problem("It takes a restart of OpenCode, which has to wait for this turn. Or `/stop` it first.")
            self._end_process()
            async with self._process(session) as agent, self._writer:
                if session:
                    await agent.attach(session)
        async with self._process(session) as agent:
            return await agent.desk.check_afresh(session, Choices())

    async def choose(self, session: Session | None, choices: Choices) -> None:
        deadline = asyncio.get_running_loop().time() + CHANGE_TIMEOUT_S
        try:
            async with asyncio.timeout_at(deadline), self._process(session) as agent:
                await agent.desk.check_afresh(session, choices)
                await self._change(agent, session, choices, deadline)
        except TimeoutError:
            raise Problem("OpenCode is busy, so nothing was changed. Try again.") from None

    async def _change(self, agent: Agent, session: Session | None, choices: Choices, deadline: float) -> None:
        async with asyncio.timeout(ADMISSION_S):
            await self._writer.acquire()
        try:
            if session is None or session.id != agent.link.session_id:
                return  # the next handshake applies it
            await agent.apply(choices, deadline)
        finally:
            self._writer.release()
        if agent.lacks_options:
            raise Problem("OpenCode did not list that model's variants. `/models` restarts it; then choose again.")

    async def diff(self, session: Session, prompt_id: str) -> list[FileChange]:
        async with self._process(session) as agent:
            return await agent.desk.diff(session, prompt_id)

    async def undo(self, session: Session, prompt_id: str) -> None:
        async with self._process(session) as agent:
            await agent.desk.undo(session, prompt_id)

    async def redo(self, session: Session) -> None:
        async with self._process(session) as agent:
            await agent.desk.redo(session)

    async def compact(self, session: Session, model: str) -> Usage:
        async with self._process(session) as agent:
            return await agent.desk.compact(session, model)

    def rest(self) -> None:
        if agent := self._running():
            agent.desk.stop_following()
        if self._tenancy:
            self._tenancy.lease.rest()

    @asynccontextmanager
    async def _process(self, session: Session | None) -> AsyncIterator[Agent]:
        await self._wait_for_exit()
        if self._tenancy is None or self._tenancy.lease.task.done():
            self._launcher.program()  # without it, there is nothing to wait in line for
            self._tenancy = Tenancy(self._launcher, self._pool, self._seat)
        self._calls += 1
        try:
            yield await self._tenancy.ready()
        except SessionGone as gone:  # this process may only have been given another data directory
            assert session
            raise not_resumed(session, Problem("OpenCode does not find it.", gone.code)) from gone
        finally:
            self._calls -= 1

    def _running(self) -> Agent | None:
        return self._tenancy.agent if self._tenancy and not self._tenancy.lease.is_ending else None

    def _end_process(self) -> None:
        if self._tenancy:
            self._tenancy.lease.end()

    async def _wait_for_exit(self) -> None:
        """Nothing in OpenCode keeps two processes from writing to one session."""
        if self._tenancy and self._tenancy.lease.is_ending:
            await asyncio.wait([self._tenancy.lease.task])
