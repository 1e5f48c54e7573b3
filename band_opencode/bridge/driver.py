"""The one owner of a room's state. `tell` never awaits, so events are handled one at a time and none has to queue."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from band_opencode.bridge import calls, reporting
from band_opencode.bridge.inbox import Inbox
from band_opencode.bridge.indicator import Indicator
from band_opencode.bridge.runtime_slot import RuntimeSlot
from band_opencode.bridge.services import Services
from band_opencode.core import clock, rules
from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.commands.reports import HISTORY_LINES
from band_opencode.core.errors import FatalError
from band_opencode.core.jobs import Job
from band_opencode.core.model.observations import Activity, Progress, ToolUse
from band_opencode.core.model.problems import Bug, Problem
from band_opencode.core.policy import Policy
from band_opencode.core.room import Room
from band_opencode.core.status import RoomStatus

log = structlog.get_logger()


class RoomDriver:
    def __init__(self, room_id: str, policy: Policy, services: Services) -> None:
        self.room = Room(room_id, services.agent, policy, services.journal.load(room_id))
        self.inbox = Inbox(self.room, services, self.tell)
        self._services = services
        self._runtime = RuntimeSlot(self.room, services, self.tell)
        self._timer: asyncio.TimerHandle | None = None
        self._turn_call: tuple[fx.Call, asyncio.Task[None]] | None = None
        self._indicator = Indicator(self.room, services)
        self._clock_origin = clock_origin()
        self._is_closed = False
        self._is_broken = False
        self._watch_if_idle()

    def tell(self, event: ev.Event) -> list[int]:
        """Apply an event, commit, and start its effects. Returns the outbox ids of what it posted."""
        if self._is_closed or self._services.tasks.failure.done():
            return []
        if abs(jump_s := clock_origin() - self._clock_origin) > clock.JUMP_S:
            self._clock_origin += jump_s
            self.tell(ev.ClockJumped(jump_s))
        try:
            effects, post_ids = self._decide(event)
        except FatalError as error:
            self._services.tasks.fail(error)
            return []
        self._note_calls(event)
        for room_id in {effect.room_id for effect in effects if isinstance(effect, fx.Post)}:
            self._services.outbox.wake(room_id)
        for effect in effects:
            self._start(effect)
        self._after_event()
        return post_ids

    async def run_job(self, job: Job) -> object:
        """For the operator, outside the room's own work. Raises `Problem`."""
        self._look_up_the_other_agents_worktree()
        try:
            return await calls.perform_job(job, self.room.id, self._runtime.for_work(job), self._services)
        finally:
            if not self._is_closed:
                self._watch_if_idle()

    def set_policy(self, policy: Policy) -> None:
        self.room.configured_policy = policy
        self.tell(ev.Tick())

    def set_title(self, title: str) -> None:
        """It is stored with the room's next event, so that listing thousands of rooms writes nothing."""
        self.room.state.title = title

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()

    @property
    def is_worth_reporting(self) -> bool:
        return self._is_broken or self.room.state.has_work or self.room.state.is_stopped or self.room.state.is_full

    def status(self) -> RoomStatus:
        return reporting.status_of(self.room, self._is_broken)

    def _decide(self, event: ev.Event) -> tuple[list[fx.Effect], list[int]]:
        room, journal, now = self.room, self._services.journal, time.time()
        queue_before, in_flight = list(room.state.queue), room.in_flight
        # What is in flight once this event's own call is taken away.
        is_claiming = in_flight.is_claiming and not isinstance(event, ev.Claimed)
        is_calling = in_flight.is_calling and not isinstance(event, ev.CallResult)
        running_command = None if isinstance(event, ev.JobDone) else in_flight.running_command
        try:
            self._look_up_for(event)
            effects = rules.handle(room, event, now)
            if _only_leads_to_a_read(event, effects) and room.state.queue == queue_before:
                return effects, []
            return effects, journal.commit(room.id, room.state, queue_before, effects, now)
        except FatalError:
            raise
        except Exception:
            log.exception("the rules failed on an event", event_type=type(event).__name__, **self._log_context())
            if isinstance(event, ev.Crashed):
                self._is_closed = self._is_broken = True  # better one silent room than a loop; a restart tries it again
                return [], []
        room.state = journal.load(room.id)
        in_flight.is_claiming, in_flight.is_calling = is_claiming, is_calling
        in_flight.running_command = running_command
        in_flight.prepared, in_flight.next_call_at = None, 0
        return self._decide(ev.Crashed(event))

    def _look_up_for(self, event: ev.Event) -> None:
        room, looked_up = self.room, self.room.looked_up
        may_ask_for_history = isinstance(event, ev.Received) and "/history" in event.message.text.lower()
        looked_up.history = self._services.journal.history.recent(room.id, HISTORY_LINES) if may_ask_for_history else ()
        if not isinstance(event, ev.Progressed | ev.Hint):  # these are frequent, and start nothing new
            self._look_up_the_other_agents_worktree()

    def _look_up_the_other_agents_worktree(self) -> None:
        room, looked_up = self.room, self.room.looked_up
        if other_agent := room.policy.worktree_of:
            try:
                looked_up.other_agents_worktree = self._services.worktree_of(other_agent, room.id)
                looked_up.other_agents_problem = None
            except Problem as problem:
                looked_up.other_agents_problem = problem

    def _note_calls(self, event: ev.Event) -> None:
        turn, calls = self.room.state.turn, self._services.calls
        activities: tuple[Activity, ...] = ()
        # OpenCode goes on showing a call that died with it as running, and the model may well make the same one again.
        was_interrupted = isinstance(event, ev.Observed) and event.observation.progress is Progress.INTERRUPTED
        if turn is None or turn.outcome or was_interrupted:
            calls.forget(self.room.id)
        elif isinstance(event, ev.Progressed) and event.prompt_id in turn.prompt_ids:
            activities = (event.activity,)
        elif isinstance(event, ev.Observed) and event.turn == turn.number:
            activities = event.observation.activity
        for activity in activities:
            if isinstance(activity, ToolUse) and activity.is_ours:
                calls.note(self.room.id, turn.session.id if turn and turn.session else "", activity)

    def _start(self, effect: fx.Effect) -> None:
        services = self._services
        if isinstance(effect, fx.Claim):
            self._spawn(partial(self.inbox.claim, effect), lambda _: ev.Crashed(ev.Claimed(effect.turn)))
        elif isinstance(effect, fx.Call):
            task = self._spawn(partial(self._perform, effect), partial(ev.CallFailed, effect.turn))
            self._turn_call = (effect, task)
        elif isinstance(effect, Job):
            self._spawn(partial(self._perform, effect), ev.JobDone)
        elif isinstance(effect, fx.Finished):
            services.request_finished.set()  # which wakes those who wait at this moment
            services.request_finished.clear()
        elif isinstance(effect, fx.WakeForgeOutbox):
            services.forge_has_posts.set()
        elif isinstance(effect, fx.Spent) and self.room.is_over_budget:
            asyncio.get_running_loop().call_soon(services.on_budget_spent)
        reporting.report(effect, services.name, self.room, services.metrics)

    async def _perform(self, work: fx.Call | Job) -> ev.Event:
        if fx.must_wait_for_the_disk(work):
            await self._services.journal.sync()
        runtime = self._runtime.for_work(work)
        if isinstance(work, Job):
            return ev.JobDone(await calls.perform_job(work, self.room.id, runtime, self._services))
        return await calls.perform(work, self.room.id, runtime, self._services)

    def _spawn(
        self, work: Callable[[], Awaitable[ev.Event]], on_problem: Callable[[Problem], ev.Event]
    ) -> asyncio.Task[None]:
        async def run() -> None:
            try:
                event = await work()
            except Problem as problem:
                event = on_problem(problem)
            except FatalError:
                raise
            except Exception:
                log.exception("a call failed unexpectedly")
                event = on_problem(Bug())
            self.tell(event)

        return self._services.tasks.spawn(run(), **self._log_context())

    def _after_event(self) -> None:
        room, loop = self.room, asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if room.deadline < math.inf:
            self._timer = loop.call_later(max(room.deadline - time.time(), 0.001), self.tell, ev.Tick())
        self._abandon_stale_call()
        self._watch_if_idle()
        self._indicator.update()

    def _watch_if_idle(self) -> None:
        room = self.room
        if not (room.state.turn or room.state.pending_commands or room.in_flight.is_calling or room.in_flight.clearing):
            self._runtime.idle()

    def _abandon_stale_call(self) -> None:
        """A call whose turn is gone may be waiting for a long time: for Band, or for a process of its own."""
        if self._turn_call is None or not self.room.in_flight.is_calling:
            self._turn_call = None
            return
        (call, task), turn = self._turn_call, self.room.state.turn
        if turn is None or turn.number != call.turn:
            self._turn_call = None
            task.cancel()
            task.add_done_callback(lambda _: task.cancelled() and self.tell(ev.CallFailed(call.turn, Bug())))

    def _log_context(self) -> dict[str, str | None]:
        return reporting.log_context(self._services.name, self.room)


def _only_leads_to_a_read(event: ev.Event, effects: list[fx.Effect]) -> bool:
    """Then there is nothing to store: a restart reads OpenCode anyway, and the reading is committed."""
    are_reads = all(isinstance(effect, fx.Reconcile) and not fx.must_wait_for_the_disk(effect) for effect in effects)
    return isinstance(event, ev.Hint | ev.Sent) and are_reads


def clock_origin() -> float:
    """It stays the same unless the clock is set."""
    return time.time() - time.monotonic()
