"""Waiting work: its order, its limits, and what keeps it waiting."""

from bisect import insort

from band_opencode.core.model.chat import Person
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Request
from band_opencode.core.output import notices
from band_opencode.core.room import Room
from band_opencode.core.state import Turn

MAX_QUEUED_REQUESTS = 500
MAX_QUEUED_CHARS = 5_000_000
WAIT_NOTICE_AFTER_S = 10


def enqueue(room: Room, request: Request) -> None:
    state = room.state
    if not request.requester.is_agent:
        lift_pause(room)
    size = len(request.text) + sum(len(waiting.text) for waiting in state.queue)
    if len(state.queue) < MAX_QUEUED_REQUESTS and size <= MAX_QUEUED_CHARS:
        put_in_order(room, request)
        room.in_flight.waiting_since.setdefault(request.requester.id, room.now)
        return
    full = Problem(
        f"My queue here is full ({len(state.queue)} messages), so new ones are marked failed until it has room. "
        "Send them again later, or use `/queue clear`."
    )
    if "full" in state.told:
        room.settle(request, str(full))
    else:
        state.told.add("full")
        room.refuse(request, full)


def put_in_order(room: Room, request: Request) -> None:
    insort(room.state.queue, request, key=lambda waiting: waiting.made_at)


def lift_pause(room: Room) -> None:
    room.state.agent_streak = 0
    room.state.told.discard("paused")


def obstacle(room: Room) -> str | None:
    """Why the queue would not move even with no turn running."""
    if room.state.is_stopped:
        return "stopped"
    if room.is_over_budget:
        return "over budget"
    if room.is_looping and all(request.requester.is_agent for request in room.state.queue):
        return "paused"
    return None


def take_next(room: Room) -> Request | None:
    """The request whose turn has come, if any. The room is told what keeps the others waiting."""
    state = room.state
    if not room.is_over_budget:
        state.told = {told for told in state.told if not told.startswith("budget")}
    if not state.queue:
        state.told.discard("full")
        room.in_flight.waiting_since.clear()
    if not state.queue or state.turn:
        return None
    if reason := obstacle(room):
        _explain(room, reason)
        return None
    return None if state.pending_commands else state.queue.pop(0)


def budget_notice(room: Room, person: Person) -> str:
    return f"budget:{room.agent.ledger.day}:{person.id}"


def _explain(room: Room, reason: str) -> None:
    if reason == "over budget":
        for sender in dict.fromkeys(request.requester for request in room.state.queue):
            room.notify_once(budget_notice(room, sender), notices.budget_spent(room), sender)
        room.is_due(room.agent.ledger.resets_at)
    elif reason == "paused" and "paused" not in room.state.told:
        room.audit(None, "agents' messages", "paused", "max_agent_turns")
        humans = [person for person in room.roster if not person.is_agent]
        listener = min(
            humans, key=lambda p: (p.id != room.agent.identity.owner_id, not room.is_approver(p)), default=None
        )
        text = (
            f"I have had {room.state.agent_streak} exchanges with agents here without doing any work, so their "
            "messages now wait. Send me a message, or `/continue`, to go on."
        )
        room.notify_once("paused", text, listener)


def tell_those_waiting(room: Room, turn: Turn) -> None:
    waiting_since = room.in_flight.waiting_since
    if room.in_flight.is_unreachable or turn.outcome:
        return
    for sender_id, since in list(waiting_since.items()):
        if not room.is_due(since + WAIT_NOTICE_AFTER_S):
            continue
        del waiting_since[sender_id]
        senders = [request.requester for request in room.state.queue]
        place = next((place for place, sender in enumerate(senders) if sender.id == sender_id), None)
        if place is not None and turn.first_time(f"waiting:{sender_id}"):
            text = f"Your message is number {place + 1} in line. I am still {notices.doing(room, turn)}."
            room.notify(text, senders[place])
