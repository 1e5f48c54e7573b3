"""Narration beyond the agent's pace is counted, and posted as a summary. Nothing waits for its turn to be shown."""

from collections import Counter

from band_opencode.core.output import posts
from band_opencode.core.output.text import code, counted, listing
from band_opencode.core.room import Room
from band_opencode.core.state import Folded, Turn

SUMMARY_AFTER_S = 30
MAX_TOOLS_NAMED = 8


def may_show(room: Room, turn: Turn, rows: int) -> bool:
    """Once something is folded, so is the rest until the summary, which keeps the room's rows in order."""
    agent, in_flight = room.agent, room.in_flight
    if turn.folded or agent.is_throttled():
        return False
    if not agent.pace.take(rows, (room.id, turn.number), in_flight.rows_narrated, room.now):
        return False
    in_flight.rows_narrated += rows
    return True


def folded(room: Room, turn: Turn) -> Folded:
    """The counts for the next summary."""
    if turn.folded is None:
        turn.folded, room.in_flight.summary_at = Folded(), room.now + SUMMARY_AFTER_S
    return turn.folded


def summarise_if_due(room: Room, turn: Turn) -> None:
    if turn.folded and room.is_due(room.in_flight.summary_at):
        summarise(room, turn)


def summarise(room: Room, turn: Turn) -> None:
    if (counts := turn.folded) is None:
        return
    turn.folded, parts = None, []
    if calls := Counter(counts.calls):
        tools = [f"{count} {code(name, 60)}" for name, count in calls.most_common(MAX_TOOLS_NAMED)]
        parts.append(f"{counted(calls.total(), 'tool call')} ({listing(tools, total=len(calls))})")
    if counts.failures:
        parts.append(counted(counts.failures, "tool error"))
    if counts.thoughts:
        parts.append(counted(counts.thoughts, "thought"))
    room.post(posts.notes("thought", f"Not shown, to stay within Band's limits: {listing(parts)}."))
