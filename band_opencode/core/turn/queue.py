"""Waiting work: its order, its limits, and what keeps it waiting."""

from bisect import insort

from band_opencode.core.events import Submitted
from band_opencode.core.model.chat import Person
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import FromSchedule, Request
from band_opencode.core.output import notices
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Turn
from band_opencode.core.turn import models

MAX_QUEUED_REQUESTS = 500
MAX_QUEUED_CHARS = 5_000_000
WAIT_NOTICE_AFTER_S = 10


def enqueue(room: Room, request: Request) -> None:
    state = room.state
    if not request.requester.is_agent:
        lift_pause(room)
    if has_room_for(room, request):
        put_in_order(room, request)
        room.in_flight.waiting_since.setdefault(request.requester.id, room.now)
        return
    full = Problem(
        f"My queue here is full ({len(state.queue)} messages), so new ones are marked failed until it has room. "
        "Send them again later. An approver can empty it with `/queue clear`."
    )
    if "full" in state.told:
        room.settle(request, str(full))
        room.record(request, "failed", str(full))
    else:
        state.told.add("full")
        room.refuse(request, full)


def has_room_for(room: Room, request: Request | Submitted) -> bool:
    waiting = room.state.queue
    size = len(request.text) + sum(len(other.text) for other in waiting)
    return len(waiting) < MAX_QUEUED_REQUESTS and size <= MAX_QUEUED_CHARS


def put_in_order(room: Room, request: Request) -> None:
    insort(room.state.queue, request, key=lambda waiting: waiting.made_at)


def lift_pause(room: Room) -> None:
    room.state.agent_streak, room.state.is_paused = 0, False
    room.state.told.discard("paused")


def pause_agents(room: Room) -> None:
    room.state.is_paused = True
    room.state.told.add("paused")


def count_exchange(room: Room, turn: Turn) -> None:
    """For the loop guard: agents that answer each other without doing any work."""
    if not turn.request.origin.is_message:
        return
    if turn.request.requester.is_agent and Action.WORKED not in turn.actions:
        room.state.agent_streak += 1
    elif not room.state.is_paused:
        lift_pause(room)


def obstacle(room: Room) -> str | None:
    """Why the queue would not move even with no turn running."""
    state = room.state
    if state.is_stopped:
        return "stopped"
    if state.is_full:
        return "full"
    if state.is_removed:
        return "removed"
    if room.is_over_budget:
        return "over budget"
    if models.is_waiting(room):
        return "waiting for the model"
    if room.are_agents_paused and next_in_line(room) is None:
        return "paused"
    return None


def take_next(room: Room) -> Request | None:
    """The request whose turn has come, if any. The room is told what keeps the others waiting."""
    state = room.state
    if not room.is_over_budget:
        room.forget_conditions("budget")
    if not state.queue:
        state.told.discard("full")
        room.forget_conditions("outage:")
        room.in_flight.waiting_since.clear()
    if not state.queue or state.turn:
        return None
    if running := next((request for request in state.queue if request.may_be_running), None):
        state.queue.remove(running)  # it is in the session already
        return running
    shipping = _shipping_that_may_go_first(room)
    if shipping and not (state.is_muted or state.pending_commands or room.agent.is_being_removed):
        state.queue.remove(shipping)  # it is about the work as it stands now, and costs nothing
        return shipping
    if reason := obstacle(room):
        _explain(room, reason)
        return None
    if state.pending_commands or room.agent.is_being_removed:
        return None
    if request := next_in_line(room):
        state.queue.remove(request)
    return request


def _shipping_that_may_go_first(room: Room) -> Request | None:
    """Not before earlier work in its own task, which is to be shipped with it."""
    busy_tasks = set()
    for request in room.state.queue:
        waits_for_the_budget = request.forge_event == "conflict" and room.is_over_budget  # it will need the model
        if request.only_ships and request.task not in busy_tasks and not waits_for_the_budget:
            return request
        if not _has_to_wait(room, request) and (request.task or not (request.fresh or request.ship)):
            busy_tasks.add(request.task or room.state.open_task_number)
    return None


def next_in_line(room: Room) -> Request | None:
    return next((request for request in room.state.queue if not _has_to_wait(room, request)), None)


def _has_to_wait(room: Room, request: Request) -> bool:
    if isinstance(request.origin, FromSchedule) and not room.in_flight.knows_configured_schedules:
        name = request.origin.name  # the config may no longer have it
        return any(schedule.name == name and schedule.set_by is None for schedule in room.state.schedules)
    return request.origin.is_message and request.requester.is_agent and room.are_agents_paused


def budget_condition(room: Room, requester: Person) -> str:
    listener = room.human_for(requester) or requester
    return f"budget:{room.agent.ledger.day}:{listener.id}"


def _explain(room: Room, reason: str) -> None:
    if reason == "over budget":
        for requester in dict.fromkeys(request.requester for request in room.state.queue):
            room.alert(budget_condition(room, requester), notices.budget_spent(room), requester)
        room.wake_at(room.agent.ledger.resets_at)
    elif reason == "waiting for the model":
        for request in room.state.queue:
            if request.origin.is_message and request.outage is None:
                room.alert(f"outage:{request.requester.id}", notices.waiting_for_the_model(room), request.requester)
    elif reason == "paused" and "paused" not in room.state.told:
        room.audit(None, "agents' messages", "paused", "max_agent_turns")
        text = (
            f"I have had {room.state.agent_streak} exchanges with agents here without doing any work, so their "
            "messages now wait. Send me a message, or `/continue`, to go on."
        )
        room.alert("paused", text, room.human_in_charge())


def tell_those_waiting(room: Room) -> None:
    state, turn, waiting_since = room.state, room.state.turn, room.in_flight.waiting_since
    is_busy = not turn.outcome if turn else bool(state.pending_commands)
    if room.in_flight.is_unreachable or not is_busy:
        return
    for person_id, since in list(waiting_since.items()):
        if not room.is_due(since + WAIT_NOTICE_AFTER_S):
            continue
        del waiting_since[person_id]
        is_theirs = [request.origin.is_message and request.requester.id == person_id for request in state.queue]
        place = is_theirs.index(True) if any(is_theirs) else None
        if place is None or (turn and not turn.first_time(f"waiting:{person_id}")):
            continue
        doing = notices.doing(room, turn) if turn else notices.commanding(room)
        requester = state.queue[place].requester
        may_steer = (
            turn
            and not turn.is_delivering
            and (room.is_approver(requester) or requester.id == turn.request.requester.id)
        )
        hint = " To correct the running turn instead, use `/steer`." if may_steer else ""
        room.notify(f"Your message is number {place + 1} in line. I am still {doing}.{hint}", requester)
