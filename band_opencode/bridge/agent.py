"""One agent's life: signing in, wiring its parts together, and stopping in order."""

import asyncio
import hmac
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from hashlib import sha256
from typing import Any, NoReturn
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import structlog
import tzlocal

from band_opencode.band.errors import KeyRefused, Refused, Unavailable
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
from band_opencode.bridge.refusals import insist_on_identity, retry_band
from band_opencode.bridge.room_history import RoomHistory
from band_opencode.bridge.rooms import Rooms
from band_opencode.bridge.running_calls import RunningCalls
from band_opencode.bridge.services import Services
from band_opencode.bridge.submissions import NotNow, Submissions
from band_opencode.bridge.upkeep import Upkeep
from band_opencode.core import attention
from band_opencode.core.errors import SetupError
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

KEY_CHECK_TIMEOUT_S = 20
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
        # Derived, so that a turn which outlives a restart can still call its tools.
        self._token = hmac.new(self._key.encode(), b"band-opencode tools", sha256).hexdigest()
        self._identity: Identity | None = None
        self._sign_in_trouble: str | None = None
        self._is_wired = asyncio.Event()
        self._forge: Link | None = None
        self._poller: Poller | None = None

    async def run(self) -> None:
        """Ends by cancellation or with a `FatalError`. Either way, running turns are left for the next start."""
        structlog.contextvars.bind_contextvars(agent=self.name)
        self._journal.history.days_kept = self.settings.history_days
        self._wire(await self._sign_in())
        tasks, outbox, shared = self._services.tasks, self._services.outbox, self._shared
        outbox.tasks.failure.add_done_callback(lambda failure: tasks.fail(failure.result()))
        try:
            self._rooms.recover()
            if self._journal.rooms_with_work():
                tasks.run_to_end("starting the tool endpoint", self._services.tools.url)
            tasks.supervise("band socket", self._rooms.socket.run)
            tasks.spawn(self._rooms.list_early())
            tasks.supervise("key checks", self._check_key_when_in_doubt)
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

    async def check_key(self) -> None:
        """Raises `SetupError` if signing in would. A Band that does not answer says nothing against the key."""
        with suppress(Unavailable, TimeoutError):
            self._check_identity(await asyncio.wait_for(self._ask_identity(), KEY_CHECK_TIMEOUT_S))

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
        return AgentStatus(
            self.name,
            self._identity.person.handle if self._identity else None,
            "off" if self.problem else rooms.socket.state if rooms else "connecting",
            self.problem or self._sign_in_trouble or removal or " ".join(self.schedule_problems()) or None,
            len(rooms.joined) if rooms else 0,
            tuple(driver.status() for driver in drivers if driver.is_worth_reporting),
            self._journal.outbox.total(),
            self._journal.ledger.today(now).cost_usd,
            None if self.settings.daily_budget_usd == math.inf else self.settings.daily_budget_usd,
            self._forge.problem if self._forge else None,
            (*unplaced, *(each for driver in drivers for each in attention.needed_in(driver.room, now))),
        )

    async def _sign_in(self) -> Identity:
        identity = await retry_band("signing in", self._ask_identity)
        self._check_identity(identity)
        if self._journal.fact("agent_id") is None:  # the state file is new
            self._journal.set_fact("first_started_at", str(time.time()))
            self._journal.set_fact("agent_id", identity.person.id)
        return identity

    def _check_identity(self, identity: Identity) -> None:
        agent_id = identity.person.id
        if self.settings.agent_id and self.settings.agent_id.lower() != agent_id.lower():
            raise SetupError(f"The key of agent {self.name} belongs to {agent_id}. Correct `agent_id`, or remove it.")
        if self._journal.fact("agent_id") not in (None, agent_id):
            raise SetupError(
                f"The state file of agent {self.name} belongs to another Band agent. "
                "Give this one a new name in the config, or move that file away."
            )

    async def _ask_identity(self) -> Identity:
        try:
            identity = await insist_on_identity(self._rest)
        except KeyRefused:
            raise self._refused_key() from None
        except Refused as refusal:
            raise SetupError(
                f"{refusal} for agent {self.name}. Check `rest_url`, and that the key is an agent's."
            ) from None
        except Unavailable as error:
            self._sign_in_trouble = f"Still trying to sign in at `rest_url`. {error}."
            raise
        self._sign_in_trouble = None
        return identity

    async def _check_key_when_in_doubt(self) -> NoReturn:
        while True:
            await self._rest.key_is_in_doubt.wait()
            try:
                await insist_on_identity(self._rest)
            except KeyRefused:
                raise self._refused_key() from None
            except (Refused, Unavailable) as error:
                log.warning("could not check the agent's key", cause=str(error))
            self._rest.key_is_in_doubt.clear()

    def _refused_key(self) -> SetupError:
        return SetupError(f"Band refused the key of agent {self.name}. Copy a new one from the agent's page on Band.")

    def _wire(self, identity: Identity) -> None:
        settings, shared, journal, rest = self.settings, self._shared, self._journal, self._rest
        shared.secrets.add(self._token)
        toolbox = Toolbox(rest, identity, settings.capabilities, self._custom_tools, self._identify, shared.secrets)
        shared.endpoint.add(self._token, toolbox)
        name = server_name(settings.mcp_server_name, identity.person.id)
        fingerprint = sha256((toolbox.fingerprint + self._token).encode()).hexdigest()
        inherited_url = journal.fact("tools_url") if journal.fact("tools_fingerprint") == fingerprint else None
        self._tools_url: str | None = None
        tools = ToolServer(
            name, self._token, self._namespaces(), partial(self._serve_tools, fingerprint), inherited_url
        )
        room_history = RoomHistory(rest, journal, identity.person.id, name)
        self._services = Services(
            self.name,
            Agent(
                identity,
                name,
                journal.ledger,
                settings.daily_budget_usd,
                CHAT_TOOL_NAMES,
                shared.secrets,
                first_started_at=float(journal.fact("first_started_at") or 0),
                band_ahead_s=rest.clock.ahead_s,
                name=self.name,
                host_timezone=_host_timezone(),
                stamp_secret=self._token,
                is_throttled=rest.is_throttled,
                has_forge=settings.forge is not None,
            ),
            rest,
            room_history,
            Handles(rest, identity),
            journal,
            Outbox(journal.outbox, rest, room_history, identity, self._found),
            self._runtimes.open,
            tools,
            RunningCalls(observe_again=lambda: self._rooms.tell_busy(Hint())),
            Tasks(),
            shared.metrics,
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
