"""Gets a room an `opencode acp` process when it needs one, and knows when to replace it. `session` does the work."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

import structlog

from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.jobs import Choose, ForgetWorktree, Job, ReadCatalog, RunProgram
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem, SessionGone
from band_opencode.core.state import Session
from band_opencode.opencode.acp.launcher import Launcher
from band_opencode.opencode.acp.session import CHANGE_TIMEOUT_S, AcpSession
from band_opencode.opencode.process import programs
from band_opencode.opencode.process.handle import Broken, ProcessHandle
from band_opencode.opencode.process.pool import Pool
from band_opencode.opencode.protocol import RoomContext
from band_opencode.opencode.wording import not_resumed

log = structlog.get_logger()

LAST_LOOK_S = 2  # at a process that may have hung
LOCK_WAIT_S = 5  # how long a change waits for the write lock


class AcpRuntime:
    def __init__(self, launcher: Launcher, pool: Pool, context: RoomContext) -> None:
        self._launcher = launcher
        self._pool = pool
        self._context = context
        self._handle: ProcessHandle[AcpSession] | None = None
        self._write_lock = asyncio.Lock()  # prompts and changes reach the session one at a time, in order
        self._is_stopped_for_good = False  # the last prompt was aborted, and its process is gone
        self._known_prompt_id: str | None = None  # sent or observed since the bridge started
        self._unstarted_prompt_id: str | None = None  # known never to have begun
        self._calls = 0  # a command can be using the process beside the turn

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        self._is_stopped_for_good = False
        if session and (acp := self._running()) and (acp.link.is_prompting or self._needs_replacing(acp, session)):
            with suppress(Problem, TimeoutError):  # what follows would end someone else's work too
                async with asyncio.timeout(LAST_LOOK_S):
                    await acp.announce_foreign_prompts(session)
        if (acp := self._running()) and (self._needs_replacing(acp, session) or not await acp.link.cancel()):
            self._end_process()
        try:
            return await self._prepare(session, choices)
        except Broken:
            return await self._prepare(session, choices)

    def _needs_replacing(self, acp: AcpSession, session: Session | None) -> bool:
        """A process serves one session, and between prompts it makes way for a room that is waiting."""
        if acp.link.prompt_id is None or self._calls:
            return False
        is_other_session = session is None or session.id != acp.link.session_id
        return is_other_session or acp.has_bad_login or acp.lacks_options or self._pool.shortfall > 0

    async def _prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        async with self._process(session) as acp, self._write_lock:
            return await acp.prepare(session, choices)

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        self._is_stopped_for_good = False
        self._known_prompt_id = self._unstarted_prompt_id = prompt.id
        async with self._process(session) as acp, self._write_lock:
            await acp.send(session, prompt, files)
        self._unstarted_prompt_id = None

    async def observe(self, session: Session, prompt_id: str, steer_ids: Sequence[str] = ()) -> Observation:
        if self._is_stopped_for_good and prompt_id == self._known_prompt_id:  # not worth a process, or a wait for one
            return Observation(Progress.LOST if prompt_id == self._unstarted_prompt_id else Progress.INTERRUPTED)
        async with self._process(session) as acp:
            observation = await acp.observe(session, prompt_id, steer_ids)
        self._known_prompt_id = prompt_id
        self._unstarted_prompt_id = prompt_id if observation.progress is Progress.LOST else None
        return observation

    async def steer(self, session: Session, prompt: Prompt) -> None:
        async with self._process(session) as acp:
            await acp.steer(session, prompt)

    async def answer(self, session: Session, answer: Answer) -> None:
        if self._running():  # asks die with their process
            async with self._process(session) as acp:
                await acp.answer(session, answer)

    async def abort(self, session: Session) -> None:
        if (acp := self._running()) is None:
            self._is_stopped_for_good = True
        elif await acp.link.cancel():
            await acp.abort(session)  # a prompt that did not come over ACP is not cancelled by it
        else:
            log.warning("opencode acp ignored a cancel; ending it")
            self._is_stopped_for_good = acp.is_prompt_stored  # otherwise a new process may tell if it began
        await self._wait_for_exit()

    async def perform(self, job: Job) -> object:
        match job:
            case RunProgram():
                return await programs.run(job, self._launcher.environment)
            case ForgetWorktree():  # a process serves one folder, so it has no other in memory
                return None
            case ReadCatalog(session):
                return await self._catalog(session)
            case Choose(session, choices):
                await self._choose(session, choices)
                return None
        async with self._process(job.session) as acp:
            return await acp.perform(job)

    async def _catalog(self, session: Session | None) -> object:
        if (acp := self._running()) and acp.lacks_options:
            if acp.link.is_prompting:
                raise Problem("That needs a restart of OpenCode. Wait for this turn, or `/stop` it first.")
            self._end_process()
            async with self._process(session) as acp, self._write_lock:
                if session:
                    await acp.attach(session)
        async with self._process(session) as acp:
            return await acp.perform(ReadCatalog(session))

    async def _choose(self, session: Session | None, choices: Choices) -> None:
        deadline = asyncio.get_running_loop().time() + CHANGE_TIMEOUT_S
        try:
            async with asyncio.timeout_at(deadline), self._process(session) as acp:
                await acp.perform(Choose(session, choices))
                await self._change(acp, session, choices, deadline)
        except TimeoutError:
            raise Problem("OpenCode is busy, so nothing was changed. Try again.") from None

    async def _change(self, acp: AcpSession, session: Session | None, choices: Choices, deadline: float) -> None:
        async with asyncio.timeout(LOCK_WAIT_S):
            await self._write_lock.acquire()
        try:
            if session is None or session.id != acp.link.session_id:
                return  # the next handshake applies it
            await acp.apply(choices, deadline)
        finally:
            self._write_lock.release()
        if acp.lacks_options:
            raise Problem("OpenCode did not list that model's variants. `/models` restarts it; then choose again.")

    def release(self) -> None:
        if acp := self._running():
            acp.release()
        if self._handle:
            self._handle.lease.release()

    def watch(self, session: Session | None) -> None:
        if acp := self._running():  # without a process, nothing can prompt the session
            acp.watch(session)

    @asynccontextmanager
    async def _process(self, session: Session | None) -> AsyncIterator[AcpSession]:
        await self._wait_for_exit()
        if self._handle is None or self._handle.lease.task.done():
            self._launcher.program()  # without it, there is nothing to queue for
            self._handle = ProcessHandle(partial(self._launcher.run, self._context), self._pool, self._context)
        self._calls += 1
        try:
            yield await self._handle.ready()
        except SessionGone as gone:  # this process may only have been given another data directory
            assert session
            raise not_resumed(session, Problem("OpenCode does not find it.", gone.code)) from gone
        finally:
            self._calls -= 1

    def _running(self) -> AcpSession | None:
        return self._handle.running if self._handle else None

    def _end_process(self) -> None:
        if self._handle:
            self._handle.lease.end()

    async def _wait_for_exit(self) -> None:
        if self._handle:
            await self._handle.wait_if_ending()
