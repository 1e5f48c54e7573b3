"""A room's way in from Band. Pushed and listed messages take the same path, which drops repeats."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from band_opencode.band.errors import NotInRoom, Refused, RoomStopped
from band_opencode.bridge.refusals import GivenUp, insist, insist_for_a_while
from band_opencode.bridge.services import Services
from band_opencode.core.effects import Claim
from band_opencode.core.events import Claimed, Event, Received, RosterRead
from band_opencode.core.model.chat import Attachment, Message, Person
from band_opencode.core.room import Room

log = structlog.get_logger()

ROSTER_KEEPS_S = 60  # in case a participant's push was missed


class Inbox:
    def __init__(self, room: Room, services: Services, tell: Callable[[Event], object]) -> None:
        self._room = room
        self._services = services
        self._tell = tell
        self._roster_read_at: float | None = None
        self._roster_changes = 0
        self._listed_up_to: float | None = None  # every message sent before this has been taken in
        self._removals = 0
        self._attachments: dict[str, tuple[Attachment, ...]] = {}
        self._is_catching_up = False
        self._is_behind = False
        self._may_have_missed_pushes = True  # until the backlog has been read, or tried

    def reconnected(self) -> None:
        self._may_have_missed_pushes = True

    def pushed(self, message: Message) -> None:
        # Earlier messages go first. But a `/stop` for running work waits neither for them nor for a new roster.
        may_go_ahead = self._room.state.has_work or not self._may_have_missed_pushes
        if may_go_ahead and self._knows(message):
            self._receive(message)
        else:
            self.catch_up_soon(with_roster=True)  # Band still has it, so there is no need for a buffer here

    def roster_changed(self) -> None:
        self._roster_read_at = None
        self._roster_changes += 1
        if self._room.state.has_work:
            self.catch_up_soon(with_roster=True)

    def removed(self) -> None:
        """The rules hand the queue back to Band, so a later listing has to start from the beginning."""
        self._listed_up_to = None
        self._removals += 1

    def catch_up_soon(self, with_roster: bool = False) -> None:
        self._is_behind = True
        if not self._is_catching_up:
            self._is_catching_up = True
            self._services.tasks.run_to_end("backlog", partial(self._keep_catching_up, with_roster), room=self._room.id)

    async def _keep_catching_up(self, with_roster: bool) -> None:
        rest, room_id = self._services.rest, self._room.id
        try:
            while True:
                self._is_behind = False
                await self._heed_removal(insist("the backlog", partial(self.catch_up, with_roster), rest, room_id))
                if not self._is_behind:
                    break
                with_roster = self._roster_read_at is None and self._room.state.has_work
        except Refused as refusal:
            log.warning("band refused to list a room's messages", cause=str(refusal))
        self._is_catching_up = False

    async def catch_up(self, with_roster: bool = False) -> None:
        roster = asyncio.create_task(self._read_roster()) if with_roster else None
        try:
            await self._take_backlog(roster)
            if roster:
                await roster
        finally:
            self._may_have_missed_pushes = False
            if roster and not roster.cancel() and not roster.cancelled():
                roster.exception()  # the listing's own error is the one to report

    async def _take_backlog(self, roster: asyncio.Task[None] | None) -> None:
        services, newest, removals = self._services, self._listed_up_to, self._removals
        settled_up_to = services.journal.outbox.position() if newest is None else None
        agent_id, has_read_roster = services.agent.identity.person.id, False
        async for delivery in services.rest.outstanding(self._room.id, agent_id, newer_than=newest):
            message = delivery.message
            if not delivery.failed and message.id not in services.journal:
                if not has_read_roster and not self._knows(message):
                    await (roster or self._read_roster())
                    has_read_roster = True
                self._receive(message)
                await asyncio.sleep(0)  # a flood must not hold up other rooms
            elif message.attachments and self._is_waiting(message.id):
                self._attachments[message.id] = message.attachments
            elif settled_up_to and not delivery.failed:
                services.outbox.settle_again(self._room.id, message.id, settled_up_to)
            newest = max(newest or 0, message.sent_at)
        if removals == self._removals:
            self._listed_up_to = newest

    async def claim(self, claim: Claim) -> Claimed:
        """Listing the room at the same time costs no wait, and finds any older message whose push was missed."""
        rest, room_id = self._services.rest, self._room.id
        message_id = claim.message_id
        listed, claimed = await asyncio.gather(  # the listing sets out first, since its answer takes longer to read
            self._before_a_turn("this room's backlog", partial(self.catch_up, not self._is_roster_fresh())),
            self._before_a_turn("a message's status", partial(rest.claim, room_id, message_id))
            if message_id
            else asyncio.sleep(0),
            return_exceptions=True,
        )
        attachments = self._attachments.get(message_id or "", ())
        self._attachments = {id: files for id, files in self._attachments.items() if self._is_waiting(id)}
        if isinstance(claimed, RoomStopped):
            return Claimed(claim.turn, "stopped")
        if isinstance(claimed, Refused):
            log.warning("band refused a claim", cause=str(claimed))
            is_gone = isinstance(claimed, NotInRoom) or claimed.status == 404  # a removal has held the turn
            return Claimed(claim.turn, "gone" if is_gone else "refused", refusal=str(claimed))
        for result in (claimed, listed):
            if isinstance(result, BaseException) and not isinstance(result, Refused):
                raise result
        return Claimed(claim.turn, "ours", attachments)

    async def _before_a_turn(self, what: str, call: Callable[[], Awaitable[None]]) -> None:
        """The turn can do without it, since the journal is what keeps a request from running twice."""
        try:
            await self._heed_removal(insist_for_a_while(what, call, self._services.rest, self._room.id))
        except GivenUp as error:
            log.warning("band keeps failing on a call, so the turn goes ahead", what=what, cause=str(error))

    async def _heed_removal(self, call: Awaitable[None]) -> None:
        try:
            await call
        except NotInRoom:
            self._services.on_found(self._room.id, "removed")
            raise

    def _receive(self, message: Message) -> None:
        handles, roster = self._services.handles, self._room.roster
        handles.learn([message.sender])
        if not all(person.handle for person in roster):
            self._set_roster(handles.fill(roster))
        if message.id not in self._services.journal:
            self._tell(Received(message))

    async def know_the_roster(self) -> None:
        if self._roster_read_at is None:
            await self._read_roster()

    async def _read_roster(self) -> None:
        changes = self._roster_changes
        people = await self._services.rest.participants(self._room.id)
        people = await self._services.handles.complete(people, before=self._room.roster)
        self._roster_read_at = time.monotonic() if changes == self._roster_changes else None
        self._set_roster(people)

    def _set_roster(self, people: tuple[Person, ...]) -> None:
        if people != self._room.roster:
            self._tell(RosterRead(people))

    def _is_roster_fresh(self) -> bool:
        return self._roster_read_at is not None and time.monotonic() - self._roster_read_at < ROSTER_KEEPS_S

    def _knows(self, message: Message) -> bool:
        """Whether the roster will do to judge this sender. Without `allowed_senders`, who else is there counts."""
        room = self._room
        sender = next((person for person in room.roster if person.id == message.sender.id), None)
        if sender is None:
            return False
        if room.policy.allowed_senders is not None or room.is_approver(sender):
            return True
        if room.may_prompt(sender):
            return self._roster_read_at is not None
        return self._is_roster_fresh()  # before anyone is turned away

    def _is_waiting(self, message_id: str) -> bool:
        return any(request.id == message_id for request in self._room.state.open_requests)
