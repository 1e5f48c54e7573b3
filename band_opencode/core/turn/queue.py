"""Waiting work: its order, its limits, and what keeps it waiting."""

from bisect import insort

from band_opencode.core.asks import wording
from band_opencode.core.model.chat import Message, Person
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.posts import Settle
from band_opencode.core.room import Room
from band_opencode.core.state import Reason, Turn

MAX_QUEUED_MESSAGES = 500
MAX_QUEUED_CHARS = 5_000_000
WAIT_NOTICE_AFTER_S = 10


def enqueue(room: Room, message: Message) -> None:
    state = room.state
    if not message.sender.is_agent:
        lift_pause(room)
    size = len(message.text) + sum(len(waiting.text) for waiting in state.queue)
    if len(state.queue) < MAX_QUEUED_MESSAGES and size <= MAX_QUEUED_CHARS:
        put_in_order(room, message)
        room.in_flight.waiting_since.setdefault(message.sender.id, room.now)
        return
    full = Problem(
        f"My queue here is full ({len(state.queue)} messages), so new ones are marked failed until it has room. "
        "Send them again later, or use `/queue clear`."
    )
    if "full" in state.told:
        room.post([Settle(message.id, str(full))])
    else:
        state.told.add("full")
        room.refuse(message, full)


def put_in_order(room: Room, message: Message) -> None:
    insort(room.state.queue, message, key=lambda waiting: waiting.sent_at)


def lift_pause(room: Room) -> None:
    room.state.agent_streak = 0
    room.state.told.discard("paused")


def obstacle(room: Room) -> str | None:
    """Why the queue would not move even with no turn running."""
    if room.state.is_stopped:
        return "stopped"
    if room.is_over_budget:
        return "over budget"
    if room.is_looping and all(message.sender.is_agent for message in room.state.queue):
        return "paused"
    return None


def start_next(room: Room) -> None:
    state = room.state
    if not room.is_over_budget:
        state.told = {told for told in state.told if not told.startswith("budget")}
    if not state.queue:
        state.told.discard("full")
        room.in_flight.waiting_since.clear()
    elif state.turn:
        _tell_those_waiting(room, state.turn)
    elif (reason := obstacle(room)) is not None:
        _explain(room, reason)
    elif not state.pending_commands:
        message = state.queue.pop(0)
        state.turns_started += 1
        first = Reason.AFTER_STOP if message.id == state.held_message_id else Reason.REQUEST
        state.turn = Turn(state.turns_started, message, room.now, reasons=[first])
        room.call_within(0)
        _tell_those_waiting(room, state.turn)


def budget_notice(room: Room, person: Person) -> str:
    return f"budget:{room.agent.ledger.day}:{person.id}"


def _explain(room: Room, reason: str) -> None:
    if reason == "over budget":
        for sender in dict.fromkeys(message.sender for message in room.state.queue):
            room.notify_once(budget_notice(room, sender), wording.budget_spent(room), sender)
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


def _tell_those_waiting(room: Room, turn: Turn) -> None:
    waiting_since = room.in_flight.waiting_since
    if room.in_flight.is_unreachable or turn.outcome:
        return
    for sender_id, since in list(waiting_since.items()):
        if not room.is_due(since + WAIT_NOTICE_AFTER_S):
            continue
        del waiting_since[sender_id]
        senders = [message.sender for message in room.state.queue]
        place = next((place for place, sender in enumerate(senders) if sender.id == sender_id), None)
        if place is not None and turn.first_time(f"waiting:{sender_id}"):
            text = f"Your message is number {place + 1} in line. I am still {wording.doing(room, turn)}."
            room.notify(text, senders[place])
