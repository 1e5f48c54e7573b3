"""An agent's rooms, kept in step with Band: joins them, routes their pushes, and looks for what was missed."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import structlog

from band_opencode.band.errors import NotInRoom, Refused, RoomStopped, Unavailable
from band_opencode.band.socket import BandSocket, ControlMode, Listener
from band_opencode.bridge.driver import RoomDriver, clock_origin
from band_opencode.bridge.outbox import Finding
from band_opencode.bridge.refusals import insist, retry_band
from band_opencode.bridge.schedule_placement import SchedulePlacement
from band_opencode.bridge.services import Services
from band_opencode.bridge.titles import Titles
from band_opencode.core import clock
from band_opencode.core.events import Control, Event, Tick
from band_opencode.core.model.chat import Message
from band_opencode.settings import AgentSettings
from band_opencode.tasks import Pacer

log = structlog.get_logger()

MAX_JOINS_AT_ONCE = 25
CLOCK_CHECK_S = 15
EARLY_LISTING_TIMEOUT_S = 1


class Rooms:
    def __init__(
        self, services: Services, settings: AgentSettings, open_socket: Callable[[Listener], BandSocket]
    ) -> None:
        self.drivers: dict[str, RoomDriver] = {}
        self.joined: set[str] = set()
        self.titles = Titles()
        self.listed = asyncio.Event()  # from then on, `titles` can be trusted
        self.socket = open_socket(self)
        self.schedules = SchedulePlacement(
            services.journal.rooms_with_schedules(), lambda room_id, event: self.driver(room_id).tell(event)
        )
        self._services = services
        self._settings = settings
        self._joining = asyncio.Semaphore(MAX_JOINS_AT_ONCE)
        self._listing: asyncio.Task[None] | None = None
        self._listed_early: list[str] = []
        self._added: set[str] = set()  # by a push, since Band last refused us there

    def driver(self, room_id: str) -> RoomDriver:
        if room_id not in self.drivers:
            self.drivers[room_id] = RoomDriver(room_id, self._settings.policy_for(room_id), self._services)
        return self.drivers[room_id]

    def take(self, settings: AgentSettings, is_being_removed: bool) -> None:
        """Only the rooms that a change concerns are woken."""
        before = self._services.agent
        agent = replace(before, daily_budget_usd=settings.daily_budget_usd, is_being_removed=is_being_removed)
        self._settings, self._services.agent, concerns_all_work = settings, agent, agent != before
        for room_id, driver in list(self.drivers.items()):
            room, policy = driver.room, settings.policy_for(room_id)
            room.agent = agent
            if policy != room.configured_policy or (concerns_all_work and room.state.has_work):
                driver.set_policy(policy)
        self._place_schedules()

    def tell_busy(self, event: Event) -> None:
        for driver in list(self.drivers.values()):
            if driver.room.state.turn:
                driver.tell(event)

    def found(self, room_id: str, finding: Finding) -> None:
        driver = self.driver(room_id)
        if finding == "removed":
            self.socket.unfollow(room_id)
            self.room_removed(room_id)
            if room_id in self._added:  # the refusal may be from before that
                self._added.remove(room_id)
                self._services.tasks.spawn(self._join_if_listed(), room=room_id)
        elif finding != "not_full" or driver.room.state.is_full:
            driver.tell(Control(finding))

    def recover(self) -> None:
        """Take up what the last run left, without waiting for the socket."""
        for room_id in self._services.journal.outbox.rooms():
            self._services.outbox.wake(room_id)
        for room_id in self._services.journal.rooms_with_work():
            self.joined.add(room_id)
            self._services.tasks.spawn(self._recover(self.driver(room_id)), room=room_id)

    async def _recover(self, driver: RoomDriver) -> None:
        with self._services.tasks.carrying_on(), suppress(Unavailable, Refused):
            await driver.inbox.catch_up()  # an answer that came in time is read before its ask can expire
        driver.tell(Tick())

    async def list_early(self) -> None:
        """So that rooms can be followed as soon as the socket is up. They are listed again then, in case of changes."""
        with suppress(Unavailable, Refused, TimeoutError):
            listed = await asyncio.wait_for(self._services.rest.rooms(), EARLY_LISTING_TIMEOUT_S)
            if self._listing is None:
                self._listed_early = list(listed)
                self._note_titles(listed)

    async def check_idle_rooms(self, every_s: float, pacer: Pacer) -> None:
        """Pushes can be missed, and nothing is replayed."""
        while True:
            self._services.outbox.expire()
            room_ids = list(self.joined)
            for room_id in [*room_ids, None]:
                await pacer.wait(every_s / (len(room_ids) + 1))
                with self._services.tasks.carrying_on(room=room_id), suppress(Unavailable, Refused):
                    await (self._check(room_id) if room_id else self._match_listing(rejoin=False))

    async def _check(self, room_id: str) -> None:
        if room_id not in self.joined:
            return
        driver = self.driver(room_id)
        await self.socket.follow(room_id)
        self._services.outbox.probe(room_id)
        await self._notice_missed_play(driver)
        await driver.inbox.catch_up()

    async def _notice_missed_play(self, driver: RoomDriver) -> None:
        """No route says whether a room is stopped, but a claim, a working report or the next message shows it."""
        room, rest = driver.room, self._services.rest
        if not room.state.is_stopped:
            return
        messages = [request for request in room.state.queue if request.origin.is_message]
        with suppress(RoomStopped, Refused):
            if messages:  # `/next` would not show one that was settled when it asked for approval
                await rest.claim(room.id, messages[0].id)
            elif not await (
                rest.report_activity(room.id, working=True) if room.state.queue else rest.has_next(room.id)
            ):
                return
            driver.tell(Control("play"))

    async def read_titles(self) -> dict[str, str]:
        listed = await self._services.rest.rooms()
        self.listed.set()
        self._note_titles(listed)
        return listed

    def _note_titles(self, titles: dict[str, str]) -> None:
        self.titles.update(titles)
        for room_id, title in titles.items():
            self.driver(room_id).set_title(title)
        self._place_schedules()

    def _place_schedules(self) -> None:
        if self.listed.is_set():
            self.schedules.place(self._settings.schedules, self.titles)

    async def watch_the_clock(self) -> None:
        """A timer does not notice the clock being set or the host sleeping, and a schedule may be days away."""
        origin = clock_origin()
        while True:
            await asyncio.sleep(CLOCK_CHECK_S)
            if abs(clock_origin() - origin) > clock.JUMP_S:
                origin = clock_origin()
                for driver in [driver for driver in self.drivers.values() if driver.room.deadline < math.inf]:
                    driver.tell(Tick())

    async def _match_listing(self, rejoin: bool) -> None:
        known = set(self.joined)
        listed = await self.read_titles()
        await asyncio.gather(
            *(self._join(room_id) for room_id in listed if rejoin or room_id not in self.joined),
            *map(self._confirm_removed, known.difference(listed)),
        )

    async def _join_if_listed(self) -> None:
        with suppress(Unavailable, Refused):  # the idle check does the same later
            await self._match_listing(rejoin=False)

    async def _confirm_removed(self, room_id: str) -> None:
        """A room can slip between the pages of a listing."""
        rest = self._services.rest
        try:
            await insist("the roster", partial(rest.participants, room_id), rest, room_id)
        except NotInRoom:
            self.found(room_id, "removed")

    async def _join(self, room_id: str) -> None:
        self.joined.add(room_id)
        await self.socket.follow(room_id)
        async with self._joining:
            if room_id in self.joined:
                with self._services.tasks.carrying_on(room=room_id):
                    await self._catch_up(self.driver(room_id))

    async def _catch_up(self, driver: RoomDriver) -> None:
        self._services.outbox.resume(driver.room.id)
        if driver.room.state.is_removed:
            driver.tell(Control("added"))
        driver.inbox.roster_changed()
        try:
            await driver.inbox.catch_up()
            await self._notice_missed_play(driver)
        except (Unavailable, Refused):
            driver.inbox.catch_up_soon()

    async def _follow(self, room_id: str) -> None:
        if room_id in self.joined:
            await self.socket.follow(room_id)

    async def _rejoin_all(self) -> None:
        await retry_band("the list of rooms", lambda: self._match_listing(rejoin=True))
        log.info("listening", rooms=len(self.joined))

    def connected(self) -> None:
        if self._listing:
            self._listing.cancel()
            self._services.metrics.reconnected(self._services.name, "band")
        for driver in self.drivers.values():
            driver.inbox.reconnected()
        self.joined.update(self._listed_early)
        self._listed_early = []
        for room_id in self.joined:  # ahead of the listing, so that a `/stop` does not wait for it
            self._services.tasks.spawn(self._follow(room_id), room=room_id)
        self._listing = self._services.tasks.run_to_end("joining rooms", self._rejoin_all)

    def upgrade_forbidden(self) -> None:
        self._services.rest.key_is_in_doubt.set()

    def room_added(self, room_id: str, title: str) -> None:
        self._added.add(room_id)
        self._note_titles({room_id: title})
        self.room_rejoined(room_id)

    def room_rejoined(self, room_id: str) -> None:
        self._services.tasks.spawn(self._join(room_id), room=room_id)

    def room_removed(self, room_id: str) -> None:
        self.joined.discard(room_id)
        self.titles.pop(room_id, None)
        if driver := self.drivers.get(room_id):
            driver.tell(Control("removed"))
            driver.inbox.removed()
            self._services.outbox.wake(room_id)  # what waited for another reason now waits for this one

    def message(self, room_id: str, message: Message) -> None:
        self.driver(room_id).inbox.pushed(message)

    def roster_changed(self, room_id: str) -> None:
        self.driver(room_id).inbox.roster_changed()

    def control(self, mode: ControlMode, room_id: str | None) -> None:
        for target in self.joined.intersection([room_id]) if room_id else list(self.joined):
            self.driver(target).tell(Control(mode))
            if mode == "play":
                self._services.outbox.wake(target)
                self.room_rejoined(target)
