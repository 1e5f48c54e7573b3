"""Commands that only look."""

from datetime import datetime
from zoneinfo import ZoneInfo

from band_opencode.core.asks import wording
from band_opencode.core.commands.choosing import describe
from band_opencode.core.model.choices import SETTINGS
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.requests import BandMessage
from band_opencode.core.model.usage import dollars
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, counted, duration, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation, Session
from band_opencode.core.turn import queue

HISTORY_LINES = 15
_WHY_NOT_WORKING = {
    None: "I am idle.",
    "paused": "I am paused for other agents: their messages wait until a person gives me a task or uses `/continue`.",
    "stopped": "I am stopped by Band's stop button.",
    "full": "This room has reached Band's limit of messages, so my work here waits.",
    "removed": "I have been removed from this room.",
}


def status(room: Room, invocation: Invocation) -> str:
    state, turn = room.state, room.state.turn
    share = f" ({state.context_tokens / state.context_limit:.0%})" if state.context_limit else ""
    lines = [
        f"Session: {code(state.session.id) if state.session else 'none yet'}",
        f"Directory: {code((state.session and state.session.directory) or room.policy.directory, 300)}",
        *([f"Project: {code(state.project)}"] if state.project else []),
        *([f"Branch: {code(worktree.branch)}"] if (worktree := room.worktree) else []),
        *(describe(room, setting) for setting in SETTINGS),
        f"Approvals: {room.policy.approval_mode}",
        f"Approvers: {notices.approvers(room)}",
        f"Queue: {len(state.queue) or 'empty'}",
        f"Context: {state.context_tokens:,} tokens{share}" if state.context_tokens else "Context: not measured yet",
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
    obstacle = queue.obstacle(room)
    if obstacle == "over budget":
        return f"I am over budget. {notices.budget_spent(room)}"
    return _WHY_NOT_WORKING[obstacle]


def usage(room: Room, invocation: Invocation) -> str:
    budget = room.agent.daily_budget_usd
    of_budget = f" of {dollars(budget)}" if budget is not None else ""
    return (
        f"- This room: {room.state.usage}\n- Today (UTC), all my rooms: {room.agent.ledger.today(room.now)}{of_budget}"
    )


def history(room: Room, invocation: Invocation) -> str:
    if not (entries := room.agent.recent_history(room.id, HISTORY_LINES)):
        return "Nothing has finished in this room yet."
    lines = [f"- {_history_line(room, entry)}" for entry in entries]
    return "\n".join([f"Newest first, in {room.timezone} time:", *lines])


def _history_line(room: Room, entry: HistoryEntry) -> str:
    when = datetime.fromtimestamp(entry.ended_at, ZoneInfo(room.timezone))
    source = entry.who if entry.origin == BandMessage.label else entry.origin
    facts = [duration(entry.duration_s), dollars(entry.usage.cost_usd)] if entry.duration_s else []
    facts += [
        counted(len(items), noun) for noun, items in (("command", entry.commands), ("file", entry.files)) if items
    ]
    line = f'{when:%b %d %H:%M}, {source}: "{one_line(entry.request)}" **{entry.outcome}**'
    return " ".join(filter(None, [line, f"({', '.join(facts)})" if facts else "", one_line(entry.reason or "", 150)]))


def sessions(room: Room, invocation: Invocation) -> str:
    state = room.state
    current = f"Now: {session_name(state.session) if state.session else 'a new session starts with the next message'}"
    if not state.archive:
        return f"{current}\nThere are no earlier sessions."
    earlier = (f"{number}. {session_name(session)}" for number, session in enumerate(state.archive, 1))
    return "\n".join([current, "Earlier, newest first:", *earlier, "", "`/resume N` goes back to one."])


def session_name(session: Session) -> str:
    return f'"{session.topic}" ({code(session.id)})' if session.topic else code(session.id)
