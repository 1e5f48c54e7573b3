"""What the daemon reports about itself, for `status`, health checks and metrics."""

from dataclasses import dataclass
from typing import Literal

LinkState = Literal["connecting", "up", "down", "off"]
AttentionKind = Literal["paused_schedule", "overdue_schedule", "waiting_request", "task_needs_a_person"]


@dataclass(frozen=True, slots=True)
class Attention:
    kind: AttentionKind
    room: str  # its title, or else its id
    text: str


@dataclass(frozen=True, slots=True)
class RoomStatus:
    id: str
    state: str
    session_id: str | None
    turn_started_at: float | None
    requester: str | None
    asks: int
    queued: int
    title: str = ""


@dataclass(frozen=True, slots=True)
class AgentStatus:
    name: str
    handle: str | None
    band: LinkState
    problem: str | None
    rooms: int
    busy_rooms: tuple[RoomStatus, ...]
    outbox: int
    cost_today_usd: float
    daily_budget_usd: float | None
    forge_problem: str | None = None
    attention: tuple[Attention, ...] = ()

    @property
    def running(self) -> int:
        return sum(room.turn_started_at is not None for room in self.busy_rooms)

    @property
    def asks(self) -> int:
        return sum(room.asks for room in self.busy_rooms)

    @property
    def queued(self) -> int:
        return sum(room.queued for room in self.busy_rooms)


@dataclass(frozen=True, slots=True)
class DaemonStatus:
    pid: int
    version: str
    started_at: float
    opencode: LinkState  # "off" when no agent uses the shared server
    agents: tuple[AgentStatus, ...]
    tasks: int = 0  # in the event loop; a count that only grows is a leak
    stuck_directories: tuple[str, ...] = ()  # the shared server keeps refusing these, even while its link is up
