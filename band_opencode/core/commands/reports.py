"""Commands that only look."""

from band_opencode.core.asks import wording
from band_opencode.core.commands.choosing import describe
from band_opencode.core.model.choices import SETTINGS
from band_opencode.core.model.usage import dollars
from band_opencode.core.output import notices
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation, Session
from band_opencode.core.turn import queue


def status(room: Room, invocation: Invocation) -> str:
    state, turn = room.state, room.state.turn
    share = f" ({state.context_tokens / state.context_limit:.0%})" if state.context_limit else ""
    lines = [
        f"Session: {code(state.session.id) if state.session else 'none yet'}",
        f"Directory: {code((state.session and state.session.directory) or room.policy.directory, 300)}",
        *(describe(room, setting) for setting in SETTINGS),
        f"Approvals: {room.policy.approval_mode}",
        f"Queue: {len(state.queue) or 'empty'}",
        f"Context: {state.context_tokens:,} tokens{share}",
        f"Cost: {dollars(state.usage.cost_usd)} in this room",
    ]
    asks = ["", "Waiting for an answer:", wording.open_asks(turn.asks)] if turn and turn.asks else []
    return "\n".join([_headline(room), *(f"- {line}" for line in lines), *asks])


def _headline(room: Room) -> str:
    state = room.state
    if state.turn:
        outage = " OpenCode is not reachable." if room.in_flight.is_unreachable else ""
        return f"I am {notices.doing(room, state.turn)}.{outage}"
    if state.pending_commands:
        return f"I am {notices.commanding(room)}."
    return f"I am {queue.obstacle(room) or 'idle'}."


def usage(room: Room, invocation: Invocation) -> str:
    budget = room.agent.daily_budget_usd
    of_budget = f" of {dollars(budget)}" if budget is not None else ""
    return (
        f"- This room: {room.state.usage}\n- Today (UTC), all my rooms: {room.agent.ledger.today(room.now)}{of_budget}"
    )


def sessions(room: Room, invocation: Invocation) -> str:
    state = room.state
    current = f"Now: {session_name(state.session) if state.session else 'a new session starts with the next message'}"
    if not state.archive:
        return f"{current}\nThere are no earlier sessions."
    earlier = (f"{number}. {session_name(session)}" for number, session in enumerate(state.archive, 1))
    return "\n".join([current, "Earlier, newest first:", *earlier, "", "`/resume N` goes back to one."])


def session_name(session: Session) -> str:
    return f'"{session.topic}" ({code(session.id)})' if session.topic else code(session.id)
