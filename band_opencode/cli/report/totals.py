"""Adds up requests: in all, by agent and by room."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from band_opencode.core.model.usage import Usage
from band_opencode.store.history_reader import Sum


@dataclass(frozen=True, slots=True)
class Total:
    requests: int
    outcomes: dict[str, int]
    duration_s: float
    usage: Usage


@dataclass(frozen=True, slots=True)
class RoomTotal:
    agent: str
    room_id: str
    room_title: str
    total: Total


def in_all(sums: Sequence[Sum]) -> Total:
    outcomes = Counter[str]()
    for part in sums:
        outcomes[part.outcome] += part.requests
    duration_s, usage = sum(part.duration_s for part in sums), sum((part.usage for part in sums), Usage())
    return Total(outcomes.total(), dict(outcomes), round(duration_s, 2), usage)


def by_agent(sums: Sequence[Sum]) -> dict[str, Total]:
    agents = defaultdict(list)
    for part in sums:
        agents[part.agent].append(part)
    return {agent: in_all(parts) for agent, parts in agents.items()}


def by_room(sums: Sequence[Sum]) -> list[RoomTotal]:
    """Those with the most failures first, then the dearest. Each has the title of its newest request."""
    rooms = defaultdict(list)
    for part in sorted(sums, key=lambda part: part.newest_at):
        rooms[part.agent, part.room_id].append(part)
    totals = (RoomTotal(*room, parts[-1].room_title, in_all(parts)) for room, parts in rooms.items())
    return sorted(totals, key=lambda room: (-room.total.outcomes.get("failed", 0), -room.total.usage.cost_usd))
