"""The daemon's side of `band-opencode send`, `reload`, `attach` and `worktrees prune`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

import structlog

from band_opencode.bridge.agent import AgentRunner
from band_opencode.bridge.submissions import NotNow, Submissions
from band_opencode.bridge.titles import UnknownRoom
from band_opencode.bridge.upkeep import Pruning, Upkeep
from band_opencode.core.events import Submitted
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.requests import FromSend
from band_opencode.ops import control
from band_opencode.ops.control import Answer
from band_opencode.ops.local_socket import TIMEOUT_S

log = structlog.get_logger()

MAX_CONNECTIONS = 200

AnswerReload = Callable[[control.Identify | control.Reload], Awaitable[Answer]]


class ControlSocket:
    def __init__(self, agents: Mapping[str, AgentRunner], reload: AnswerReload | None = None) -> None:
        self._reload = reload
        self._agents = agents
        self._connections = 0
        self._pruning = asyncio.Lock()

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            with suppress(ValueError, TimeoutError, ConnectionError):  # that was no client of ours
                order = control.ORDER.validate_json(await asyncio.wait_for(reader.readline(), TIMEOUT_S))
                if answer := await self._unless_hung_up(order, reader):
                    writer.write(control.ANSWER.dump_json(answer) + b"\n")
        finally:
            self._connections -= 1

    async def _unless_hung_up(self, order: control.Order, reader: asyncio.StreamReader) -> Answer | None:
        working, hung_up = asyncio.create_task(self._carry_out(order)), asyncio.create_task(reader.read(1))
        try:
            await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
            return working.result() if working.done() else None
        finally:
            working.cancel()
            hung_up.cancel()

    async def _carry_out(self, order: control.Order) -> Answer:
        if self._connections > MAX_CONNECTIONS:
            return Answer(error=f"{MAX_CONNECTIONS} commands are already waiting on the daemon, which is the limit.")
        try:
            match order:
                case control.FindRoom():
                    return await self._find_room(order)
                case control.Send():
                    return await self._send(order)
                case control.AwaitOutcome():
                    return await self._outcome(order)
                case control.Locate():
                    upkeep = await self._upkeep(order.agent)
                    return Answer(address=await upkeep.locate(order.room_id))
                case control.Prune():
                    return await asyncio.shield(self._prune(order))  # a removal is seen through, and recorded
                case control.Identify() | control.Reload():
                    return await self._reload(order) if self._reload else Answer(error="This daemon cannot reload.")
        except (NotNow, UnknownRoom) as refusal:
            return Answer(error=str(refusal))

    async def _find_room(self, order: control.FindRoom) -> Answer:
        names = [name for name in self._agents if order.agent in (None, name)]
        results = await asyncio.gather(*(self._room_of(name, order.room) for name in names), return_exceptions=True)
        rooms = tuple((name, found) for name, found in zip(names, results, strict=True) if isinstance(found, str))
        return Answer(error=None if rooms or not names else str(results[0]), rooms=rooms)

    async def _room_of(self, agent: str, room: str) -> str:
        return await (await self._submissions(agent)).find_room(room)

    async def _send(self, order: control.Send) -> Answer:
        submissions = await self._submissions(order.agent)
        submitted = Submitted(f"send:{order.key}", FromSend(), order.text, order.fresh or order.ship, order.ship)
        is_new = await submissions.submit(await submissions.find_room(order.room_id), submitted)
        return Answer(
            text="Stored." if is_new else "A request with that id was stored before, so this one will not run."
        )

    async def _prune(self, order: control.Prune) -> Answer:
        names = tuple(name for name in self._agents if order.agent in (None, name))
        results: list[Pruning] = []
        async with self._pruning:
            for name in names:
                try:
                    upkeep = await self._upkeep(name)
                    results += await upkeep.prune()
                except NotNow as refusal:
                    results.append(Pruning(str(refusal), has_failed=True))
        failures = "\n".join(result.text for result in results if result.has_failed)
        text = "\n".join(result.text for result in results if not result.has_failed)
        return Answer(error=failures or None, text=text, agents=names)

    async def _outcome(self, order: control.AwaitOutcome) -> Answer:
        entry = await self._outcome_across_reloads(order.agent, f"send:{order.key}")
        if entry is None:
            return Answer(error="That request ran so long ago that the history no longer has its outcome.")
        if entry.outcome in ("replied", "silent"):
            return Answer(text=entry.reply)
        return Answer(error=entry.reason or f"The request was {entry.outcome}.", text=entry.reply)

    async def _outcome_across_reloads(self, name: str, request_id: str) -> HistoryEntry | None:
        while True:
            agent = await self._agent(name)
            outcome = asyncio.create_task((await agent.submissions()).outcome(request_id))
            retired = asyncio.create_task(agent.retired.wait())
            try:
                await asyncio.wait([outcome, retired], return_when=asyncio.FIRST_COMPLETED)
                if outcome.done():
                    return outcome.result()
            finally:
                outcome.cancel()
                retired.cancel()

    async def _submissions(self, name: str) -> Submissions:
        return await (await self._agent(name)).submissions()

    async def _upkeep(self, name: str) -> Upkeep:
        return await (await self._agent(name)).upkeep()

    async def _agent(self, name: str) -> AgentRunner:
        if name in self._agents and self._agents[name].is_leaving:
            await self._agents[name].retired.wait()
        if name not in self._agents:
            raise NotNow(f"Agent {name} is no longer running.")
        return self._agents[name]
