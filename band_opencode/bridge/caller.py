"""A turn, as the tools that it calls see it."""

import asyncio
from collections.abc import Sequence
from typing import Any

from band_opencode.bridge.driver import RoomDriver
from band_opencode.bridge.services import Services
from band_opencode.core.events import ToolDescription, ToolEffect, ToolEvent, ToolMessage, ToolRefused, ToolWakeUp
from band_opencode.core.model.chat import Person
from band_opencode.core.schedules import wake_ups
from band_opencode.tools.caller import ToolError

RECEIPT_WAIT_S = 10
MAX_WAITING_POSTS = 1_000


class TurnCaller:
    def __init__(self, driver: RoomDriver, services: Services, turn: int) -> None:
        self._driver = driver
        self._services = services
        self._turn = turn

    @property
    def room_id(self) -> str:
        return self._driver.room.id

    def may_use(self, room_id: str) -> bool:
        return room_id == self.room_id or room_id in self._driver.room.state.child_rooms

    def last_known_people(self, room_id: str) -> Sequence[Person]:
        return self._driver.room.roster if room_id == self.room_id else ()

    async def send_message(
        self, room_id: str, text: str, mention_ids: Sequence[str], attachment_ids: Sequence[str] = ()
    ) -> str:
        return await self._post(ToolMessage(self._turn, room_id, text, tuple(mention_ids), tuple(attachment_ids)))

    async def send_event(self, room_id: str, message_type: str, text: str, metadata: dict[str, Any] | None) -> str:
        return await self._post(ToolEvent(self._turn, room_id, message_type, text, metadata))

    def declined(self) -> None:
        self._driver.tell(ToolEffect(self._turn, "declined"))

    def acted(self) -> None:
        self._driver.tell(ToolEffect(self._turn, "acted"))

    def created_room(self, room_id: str) -> None:
        self._driver.tell(ToolEffect(self._turn, "acted", room_id))

    def wake_later(self, delay_s: float, note: str) -> None:
        room = self._driver.room
        if room.state.turn and (refusal := wake_ups.refusal(room, room.state.turn, note)):
            raise ToolError(refusal)
        self._driver.tell(ToolWakeUp(self._turn, delay_s, note))

    def describe_change(self, title: str, summary: str, held_back: str) -> None:
        if not self._driver.room.policy.has_own_branches:
            raise ToolError("This room has no branch of its own, so nothing is pushed from it.")
        self._driver.tell(ToolDescription(self._turn, title, summary, held_back))

    async def _post(self, action: ToolMessage | ToolEvent) -> str:
        if self._services.journal.outbox.depth(action.room_id, narration=False) >= MAX_WAITING_POSTS:
            raise ToolError(f"Not sent: {MAX_WAITING_POSTS} posts are already waiting for Band.")
        post_ids = self._driver.tell(action)
        if not post_ids:
            return "Not sent: this turn has sent the same thing already, or is over."
        receipt = self._services.outbox.receipts[post_ids[-1]] = asyncio.get_running_loop().create_future()
        await asyncio.wait([receipt], timeout=RECEIPT_WAIT_S)
        if not receipt.done():
            del self._services.outbox.receipts[post_ids[-1]]
            return "Queued: Band is slow, and it will be delivered. Do not send it again."
        if refusal := receipt.result():
            if isinstance(action, ToolMessage):
                self._driver.tell(ToolRefused(self._turn, action))
            raise ToolError(refusal)
        return "Sent."
