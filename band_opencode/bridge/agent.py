"""One agent's life: signing in, wiring its parts together, and stopping in order."""

import asyncio
import hmac
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import structlog
import tzlocal

from band_opencode.band.http import Session
from band_opencode.band.rest import BandRest
from band_opencode.band.socket import BandSocket
from band_opencode.bridge.caller import TurnCaller
from band_opencode.bridge.forge.access import open_forge
from band_opencode.bridge.forge.link import Link
from band_opencode.bridge.forge.polling import Poller
from band_opencode.bridge.forge.posting import keep_posting
from band_opencode.bridge.handles import Handles
from band_opencode.bridge.leaving import OpenRuntimes, cannot_be_taken_over, say_goodbye
from band_opencode.bridge.outbox import Finding, Outbox
from band_opencode.bridge.room_history import RoomHistory
from band_opencode.bridge.rooms import Rooms
from band_opencode.bridge.running_calls import RunningCalls
from band_opencode.bridge.services import Services
from band_opencode.bridge.sign_in import SignIn
from band_opencode.bridge.submissions import NotNow, Submissions
from band_opencode.bridge.upkeep import Upkeep
from band_opencode.core import attention
from band_opencode.core.events import Hint, Tick
from band_opencode.core.model.chat import Identity
from band_opencode.core.room import Agent, Room
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import AgentStatus, Attention
from band_opencode.opencode.protocol import RuntimeFactory, ToolServer, server_name
from band_opencode.ops.metrics import Metrics
from band_opencode.settings import AgentSettings, Settings
from band_opencode.store.journal import Journal
from band_opencode.store.siblings import who_works_in, worktree_of
from band_opencode.tasks import Pacer, Tasks
from band_opencode.tools.endpoint import ToolEndpoint
from band_opencode.tools.tool import Tool
from band_opencode.tools.toolbox import CHAT_TOOL_NAMES, Toolbox

log = structlog.get_logger()

# A change to one of these restarts the agent.
FIXED_AT_SIGN_IN = ("api_key", "agent_id", "mcp_server_name", "capabilities", "custom_tools", "forge")

SIGN_IN_WAIT_S = 4
FLUSH_TIMEOUT_S = 5  # with the rest of the shutdown, within 10 s


@dataclass(frozen=True, slots=True)
class Shared:
    """What all agents in the process share."""

    settings: Settings  # as at the start
    http: Session
    endpoint: ToolEndpoint
    runtime: RuntimeFactory
    secrets: Secrets
    metrics: Metrics
    pacer: Pacer
    # It only grows, because OpenCode keeps the tools of an agent that has left.
    tool_namespaces: set[str] = field(default_factory=set)


class AgentRunner:
    def __init__(self, settings: AgentSettings, journal: Journal, custom_tools: Sequence[Tool], shared: Shared) -> None:
        self.name = settings.name
        self.problem: str | None = None
        self.settings = settings
        self.is_being_removed = False  # the config no longer has it, and it is finishing its turns
        self.is_leaving = False  # a reload is stopping it
        self.retired = asyncio.Event()  # a reload has removed it, or put another in its place
        self._runtimes = OpenRuntimes(shared.runtime)
        self._journal = journal
        self._custom_tools = custom_tools
        self._shared = shared
        self._key = settings.api_key.get_secret_value()
        self._rest = BandRest(shared.http, shared.settings.band.rest_url, self._key)
        self.sign_in = SignIn(settings, self._rest, journal)
        # Derived, so that a turn which outlives a restart can still call its tools.
        self._token = hmac.new(self._key.encode(), b"band-opencode tools", sha256).hexdigest()
        self._identity: Identity | None = None
        self._tools_url: str | None = None
        self._is_wired = asyncio.Event()
        self._forge: Link | None = None
        self._poller: Poller | None = None

    async def run(self) -> None:
        """Ends by cancellation or with a `FatalError`. Either way, running turns are left for the next start."""
        structlog.contextvars.bind_contextvars(agent=self.name)
        self._journal.history.days_kept = self.settings.history_days
        self._wire(await self.sign_in.identity())
        tasks, outbox, shared = self._services.tasks, self._services.outbox, self._shared
        outbox.tasks.failure.add_done_callback(lambda failure: tasks.fail(failure.result()))
        try:
            self._rooms.recover()
            if self._journal.rooms_with_work():
                tasks.run_to_end("starting the tool endpoint", self._services.tools.url)
            tasks.supervise("band socket", self._rooms.socket.run)
            tasks.spawn(self._rooms.list_early())
            tasks.supervise("key checks", self.sign_in.check_key_when_in_doubt)
            tasks.supervise("clock checks", self._rooms.watch_the_clock)
            every_s = shared.settings.band.idle_check_s
            tasks.supervise("idle checks", partial(self._rooms.check_idle_rooms, every_s, shared.pacer))
            if forge := self._services.forge:
                self._forge = Link(forge, self._rooms, self._services)
                self._poller = Poller(self._forge)
                tasks.supervise("posting to the forge", partial(keep_posting, self._forge))
                tasks.supervise("polling the forge", self._poller.run)
            raise await asyncio.shield(tasks.failure)
        finally:
            shared.endpoint.remove(self._token)
            for driver in self._rooms.drivers.values():
                driver.close()
            await tasks.close()
            await outbox.flush(FLUSH_TIMEOUT_S)
            if self._services.forge:
                await self._services.forge.aclose()

    def hasten_polling(self, payload: str) -> None:
        if self._poller:
            self._poller.hasten(payload)

    def can_take(self, settings: AgentSettings) -> bool:
        """Whether these settings can be put into force without a restart."""
        return not self.problem and all(getattr(settings, k) == getattr(self.settings, k) for k in FIXED_AT_SIGN_IN)

    def take(self, settings: AgentSettings) -> None:
        self.settings, self.is_being_removed = settings, False
        self._journal.history.days_kept = settings.history_days
        if self._identity:
            # In place, because each room's runtime holds this object.
            object.__setattr__(self._services.tools, "namespaces", self._namespaces())
            self._rooms.take(settings, is_being_removed=False)

    def finish_up(self) -> None:
        """For a busy agent that the config no longer has."""
        if not self.is_being_removed:
            self.is_being_removed = True
            for room in self.busy_rooms():
                say_goodbye(room, self._services)
            self._rooms.take(self.settings, is_being_removed=True)

    async def let_go_of_opencode(self, is_removed: bool) -> list[str]:
        """For a reload, once `run` has ended. It stops any turn that no successor can take over."""
        return await self._runtimes.close(
            room for room in self._rooms_with_a_turn() if is_removed or cannot_be_taken_over(room)
        )

    def busy_rooms(self) -> list[Room]:
        return [] if self.problem else self._rooms_with_a_turn()

    def schedule_problems(self) -> list[str]:
        return self._rooms.schedules.problems if self._identity else []

    def _rooms_with_a_turn(self) -> list[Room]:
        drivers = self._rooms.drivers.values() if self._identity else ()
        return [driver.room for driver in drivers if driver.room.state.turn]

    def _namespaces(self) -> tuple[str, ...]:
        at_start = (agent.mcp_server_name for agent in self._shared.settings.agents.values())
        return tuple(sorted({"band", *at_start, *self._shared.tool_namespaces}))

    async def submissions(self) -> Submissions:
        await self._until_signed_in()
        return Submissions(self._rooms, self._services)

    async def upkeep(self) -> Upkeep:
        await self._until_signed_in()
        return Upkeep(self._rooms, self._services)

    async def _until_signed_in(self) -> None:
        """Raises `NotNow` unless the agent has signed in, or does so in a moment."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_wired.wait(), SIGN_IN_WAIT_S)
        if self.problem or self.is_leaving or not self._is_wired.is_set():
            raise NotNow(f"Agent {self.name} is not connected to Band. `band-opencode status` says why.")

    def status(self, now: float) -> AgentStatus:
        rooms = self._rooms if self._identity else None
        drivers = rooms.drivers.values() if rooms else ()
        removal = "It is no longer in the config, and is finishing its turns." if self.is_being_removed else None
        unplaced = [Attention("overdue_schedule", "", problem) for problem in self.schedule_problems()]
        in_rooms = [each for driver in drivers for each in attention.needed_in(driver.room, now)]
        link = rooms.socket.state if rooms else "connecting"
        return AgentStatus(
            name=self.name,
            handle=self._identity.person.handle if self._identity else None,
            band="off" if self.problem else link,
            problem=self.problem or self.sign_in.trouble or removal or " ".join(self.schedule_problems()) or None,
            rooms=len(rooms.joined) if rooms else 0,
            busy_rooms=tuple(driver.status() for driver in drivers if driver.is_worth_reporting),
            outbox=self._journal.outbox.total(),
            cost_today_usd=self._journal.ledger.today(now).cost_usd,
            daily_budget_usd=None if self.settings.daily_budget_usd == math.inf else self.settings.daily_budget_usd,
            forge_problem=self._forge.problem if self._forge else None,
            attention=(*unplaced, *in_rooms),
        )

    def _wire(self, identity: Identity) -> None:
        settings, shared, journal, rest = self.settings, self._shared, self._journal, self._rest
        tools = self._offer_tools(identity)
        room_history = RoomHistory(rest, journal, identity.person.id, tools.name)
        self._services = Services(
            name=self.name,
            agent=self._agent_for_the_rules(identity, tools.name),
            rest=rest,
            room_history=room_history,
            handles=Handles(rest, identity),
            journal=journal,
            outbox=Outbox(journal.outbox, rest, room_history, identity, self._found),
            runtime=self._runtimes.open,
            tools=tools,
            calls=RunningCalls(observe_again=lambda: self._rooms.tell_busy(Hint())),
            tasks=Tasks(),
            metrics=shared.metrics,
            worktree_of=partial(worktree_of, shared.settings.state_dir),
            who_works_in=partial(who_works_in, shared.settings.state_dir),
            on_found=self._found,
            on_budget_spent=lambda: self._rooms.tell_busy(Tick()),
            forge=open_forge(settings.forge, shared.http, journal) if settings.forge else None,
        )
        open_socket = partial(
            BandSocket, shared.http, shared.settings.band.ws_url, self._key, identity.person.id, rest.clock
        )
        self._rooms = Rooms(self._services, settings, open_socket)
        self._identity = identity
        self._is_wired.set()

    def _agent_for_the_rules(self, identity: Identity, server_name: str) -> Agent:
        return Agent(
            identity=identity,
            server_name=server_name,
            ledger=self._journal.ledger,
            daily_budget_usd=self.settings.daily_budget_usd,
            chat_tools=CHAT_TOOL_NAMES,
            secrets=self._shared.secrets,
            first_started_at=float(self._journal.fact("first_started_at") or 0),
            band_ahead_s=self._rest.clock.ahead_s,
            name=self.name,
            host_timezone=_host_timezone(),
            stamp_secret=self._token,
            is_throttled=self._rest.is_throttled,
            has_forge=self.settings.forge is not None,
        )

    def _offer_tools(self, identity: Identity) -> ToolServer:
        settings, shared, journal = self.settings, self._shared, self._journal
        shared.secrets.add(self._token)
        toolbox = Toolbox(
            self._rest, identity, settings.capabilities, self._custom_tools, self._identify, shared.secrets
        )
        shared.endpoint.add(self._token, toolbox)
        name = server_name(settings.mcp_server_name, identity.person.id)
        fingerprint = sha256((toolbox.fingerprint + self._token).encode()).hexdigest()
        inherited_url = journal.fact("tools_url") if journal.fact("tools_fingerprint") == fingerprint else None
        return ToolServer(name, self._token, self._namespaces(), partial(self._serve_tools, fingerprint), inherited_url)

    async def _serve_tools(self, fingerprint: str) -> str:
        """The last run's port is preferred, because its turns may still be running."""
        last_url = self._tools_url or self._journal.fact("tools_url")
        url = await self._shared.endpoint.ensure(urlsplit(last_url).port if last_url else None)
        if url != self._tools_url:
            self._tools_url = url
            self._journal.set_fact("tools_url", url)
            self._journal.set_fact("tools_fingerprint", fingerprint)
        return url

    async def _identify(self, tool: str, arguments: dict[str, Any], session_id: str | None) -> TurnCaller | None:
        if (room_id := await self._services.calls.room_of(tool, arguments, session_id)) is None:
            return None
        driver = self._rooms.driver(room_id)
        turn = driver.room.state.turn
        return TurnCaller(driver, self._services, turn.number) if turn else None

    def _found(self, room_id: str, finding: Finding) -> None:
        self._rooms.found(room_id, finding)


@cache
def _host_timezone() -> str:
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC").key
    except (LookupError, ValueError, OSError):
        log.warning("the host's time zone has no name, so schedules use UTC unless `timezone` is set")
        return "UTC"
