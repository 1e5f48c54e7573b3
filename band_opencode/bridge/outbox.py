"""Sends what the journal holds for Band: in order within a room's lane, once each, for as long as it takes."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import structlog

from band_opencode.band.errors import BandError, NotInRoom, Refused, RoomFull, RoomStopped, Unavailable
from band_opencode.band.rest import BandRest
from band_opencode.bridge.refusals import GivenUp, Patience, insist
from band_opencode.bridge.room_history import RoomHistory
from band_opencode.core.errors import FatalError
from band_opencode.core.model.chat import Identity
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.usage import DAY_S
from band_opencode.core.output import posts
from band_opencode.core.output.posts import Note, Say, Settle
from band_opencode.core.output.text import code_block
from band_opencode.store.outbox import OutboxTable, Pending
from band_opencode.tasks import Pacer, Tasks, run_to_end

log = structlog.get_logger()

MAX_WAIT_BEHIND_NARRATION_S = 0.5  # enough for the last call of a short turn and its result
THROTTLED_NARRATION_GAP_S = 2.0  # for all of an agent's rooms together
KEEP_WHILE_REMOVED_DAYS = 7

Finding = Literal["stop", "removed", "full", "not_full"]


class Outbox:
    def __init__(
        self,
        table: OutboxTable,
        rest: BandRest,
        room_history: RoomHistory,
        identity: Identity,
        on_found: Callable[[str, Finding], None],
    ) -> None:
        self.tasks = Tasks()
        self.receipts: dict[int, asyncio.Future[str | None]] = {}  # by post; the result is why Band refused it
        self._table = table
        self._rest = rest
        self._room_history = room_history
        self._identity = identity
        self._on_found = on_found
        self._throttled_narration = Pacer(1 / THROTTLED_NARRATION_GAP_S)
        self._lanes: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._full_lanes: set[tuple[str, bool]] = set()
        self._left: dict[str, float] = {}  # rooms that the agent has left, and since when their posts wait

    def wake(self, room_id: str) -> None:
        """Also tries again in a room that is stopped or full."""
        if room_id in self._left:
            return
        for narration in (False, True):  # a reply sets out first, unless it waits for earlier narration
            if (room_id, narration) not in self._lanes and self._table.first(room_id, narration):
                self._lanes[room_id, narration] = self.tasks.spawn(self._run_lane(room_id, narration), room=room_id)

    def resume(self, room_id: str) -> None:
        """The agent is in the room, perhaps again."""
        self._left.pop(room_id, None)
        text = (
            f"While I was out of this room, replies had waited for over {KEEP_WHILE_REMOVED_DAYS} days, "
            "so I dropped them. Send again whatever is still wanted."
        )
        self._table.report_discarded(room_id, posts.failure(text, Problem(text), "band-runtime"), time.time())
        self.wake(room_id)

    def probe(self, room_id: str) -> None:
        """Only a post shows that a room has space again. With none waiting, the next one has to find out."""
        self.wake(room_id)
        if not self._waiting(room_id):
            self._full_lanes -= {(room_id, True), (room_id, False)}
            self._on_found(room_id, "not_full")

    def expire(self) -> None:
        for room_id, queued_at in list(self._left.items()):
            if time.time() - queued_at >= KEEP_WHILE_REMOVED_DAYS * DAY_S:
                log.warning("dropped the posts for a room that the agent is no longer in", room=room_id)
                self._table.discard_room(room_id)
                del self._left[room_id]

    def _waiting(self, room_id: str) -> list[Pending]:
        """The first post of each lane."""
        return [post for narration in (True, False) if (post := self._table.first(room_id, narration))]

    def settle_again(self, room_id: str, message_id: str, settled_up_to: int) -> None:
        """For a finished message that Band still lists: we were out of the room, or a slow claim reopened it."""
        if self._table.reopen(room_id, message_id, settled_up_to, time.time()):
            self.wake(room_id)

    async def flush(self, timeout_s: float) -> None:
        if self._lanes:
            await asyncio.wait(self._lanes.values(), timeout=timeout_s)
        await self.tasks.close()

    async def _run_lane(self, room_id: str, narration: bool) -> None:
        try:
            await run_to_end("outbox lane", partial(self._drain, room_id, narration))
        finally:
            del self._lanes[room_id, narration]

    async def _drain(self, room_id: str, narration: bool) -> None:
        try:
            while post := self._table.first(room_id, narration):
                if not narration and not isinstance(post.item, Settle) and not self._rest.is_throttled():
                    await self._let_narration_pass(post)
                await self._deliver(post)
        except RoomStopped:
            self._on_found(room_id, "stop")
        except RoomFull as refusal:
            if (room_id, narration) not in self._full_lanes:
                log.warning("a room is full, so its work waits", cause=str(refusal))
            self._full_lanes.add((room_id, narration))
            self._on_found(room_id, "full")
        except NotInRoom:
            self._left[room_id] = max((post.queued_at for post in self._waiting(room_id)), default=0)
            self._on_found(room_id, "removed")

    async def _let_narration_pass(self, post: Pending) -> None:
        """A reply reads best after the calls that led to it, but is not held up for long."""
        deadline = min(post.queued_at, time.time()) + MAX_WAIT_BEHIND_NARRATION_S
        while (earlier := self._table.first(post.room_id, narration=True)) and earlier.id < post.id:
            if (remaining := deadline - time.time()) <= 0:
                return
            sent = self.receipts.setdefault(earlier.id, asyncio.get_running_loop().create_future())
            await asyncio.wait([sent], timeout=remaining)

    async def _deliver(self, post: Pending) -> None:
        patience = Patience("one of my posts", self._rest, post.room_id)
        attempt = partial(self._attempt, post.room_id, posts.is_narration(post.item), patience)
        try:
            receipt = await insist("a post", attempt, self._rest, post.room_id)
        except (RoomStopped, RoomFull, NotInRoom, FatalError):
            raise
        except (Refused, GivenUp) as refusal:
            log.warning("band refused a post", kind=post.item.kind, cause=str(refusal))
            await self._fall_back(post, refusal)
        except Exception:
            log.exception("dropped a post that could not be sent", kind=post.item.kind)
            self._drop(post, "The bridge could not send it.")
        else:
            self._table.finish(post, receipt)
            self._report(post, None)
            if receipt:
                self._note_space(post)

    def _note_space(self, post: Pending) -> None:
        narration = posts.is_narration(post.item)
        self._full_lanes.discard((post.room_id, narration))
        if (post.room_id, not narration) not in self._full_lanes:
            self._on_found(post.room_id, "not_full")

    async def _attempt(self, room_id: str, narration: bool, patience: Patience) -> str | None:
        if narration and self._rest.is_throttled():  # it waits first, so that after a pause the replies go ahead
            await self._throttled_narration.wait(at_least_s=THROTTLED_NARRATION_GAP_S)
        post = self._table.first(room_id, narration)  # afresh, for what the last attempt wrote down
        assert post
        item = post.item
        if post.attempted_at and not isinstance(item, Settle) and (landed := await self._room_history.find(post, item)):
            return landed
        send = partial(self._settle, room_id, item) if isinstance(item, Settle) else partial(self._post, post, item)
        return await patience.attempt(send)

    async def _settle(self, room_id: str, settle: Settle) -> None:
        await self._table.sync()  # or a power cut could bring back work that Band holds to be finished
        if not settle.is_claimed:
            await self._rest.claim(room_id, settle.message_id)
        await self._rest.settle(room_id, settle.message_id, settle.error)

    async def _post(self, post: Pending, item: Say | Note) -> str:
        room_id = post.room_id
        if isinstance(item, Say) and item.file:
            file = await self._rest.upload(room_id, item.file.name, item.file.content.encode(), "text/plain")
            item = replace(item, attachment_ids=(file.id,))
        if post.attempted_at is None:
            self._table.mark_attempt(post, time.time(), self._room_history.bookmark(room_id))
            await asyncio.sleep(0)  # the room's other lane marks its post too, and shares the flush
        await self._table.sync()  # or a power cut could have it posted twice
        try:
            if isinstance(item, Note):
                return await self._rest.post_event(room_id, item.type, item.content, item.metadata)
            return await self._rest.post_message(room_id, item.text, item.to, item.attachment_ids)
        except BandError as error:
            may_have_landed = isinstance(error, Unavailable) and error.maybe_done
            if not may_have_landed and post.attempted_at is None:
                self._table.mark_attempt(post, None)
            raise

    async def _fall_back(self, post: Pending, refusal: BandError) -> None:
        item = post.item
        if isinstance(item, Say) and isinstance(refusal, Refused) and refusal.is_about_mentions:
            await self._readdress(post, item)
        elif isinstance(item, Say) and item.file:
            self._table.replace(post, Say(f"{item.text}\n{code_block(item.file.content)}", item.to))
        else:
            self._drop(post, str(refusal))

    async def _readdress(self, post: Pending, say: Say) -> None:
        """Whoever it was for has left. Give it to those still there, else to the owner, else to the record."""
        roster = await insist("the roster", partial(self._rest.participants, post.room_id), self._rest, post.room_id)
        present = {person.id for person in roster}
        to = tuple(id for id in say.to if id in present) or tuple({self._identity.owner_id} & present)
        if to and to != say.to:
            self._table.replace(post, replace(say, to=to))
        else:
            self._table.finish(post, instead=posts.notes("thought", say.text))
            self._report(post, None)
            self.wake(post.room_id)

    def _drop(self, post: Pending, why: str) -> None:
        following = self._table.first(post.room_id, narration=False, after=post.id)
        while following and isinstance(following.item, Say) and following.queued_at == post.queued_at:
            following = self._table.first(post.room_id, narration=False, after=following.id)  # more of the same reply
        if isinstance(post.item, Say) and following and isinstance(following.item, Settle) and not following.item.error:
            self._table.replace(following, replace(following.item, error=f"The reply could not be posted. {why}"))
        instead: list[Note] = []
        if isinstance(post.item, Say) and post.id not in self.receipts:  # a tool's caller hears of it directly
            problem = Problem(f"A message could not be posted, so its text follows as a thought. {why}")
            instead = [posts.failure(str(problem), problem, "band-runtime"), *posts.notes("thought", post.item.text)]
        self._table.finish(post, instead=instead)
        self._report(post, why)
        self.wake(post.room_id)

    def _report(self, post: Pending, refusal: str | None) -> None:
        if receipt := self.receipts.pop(post.id, None):
            receipt.set_result(refusal)
