"""What Prometheus is told: running totals, and gauges that are read from the daemon's status."""

from collections.abc import Callable
from typing import Any, Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest

from band_opencode.core.status import AgentStatus, AttentionKind, DaemonStatus

TURN_BUCKETS_S = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, float("inf"))

_NAMESPACE = "band_opencode"
_AGENT_GAUGES: dict[str, tuple[str, Callable[[AgentStatus], float]]] = {
    "rooms": ("Rooms that the agent is in.", lambda agent: agent.rooms),
    "running_turns": ("Turns in progress.", lambda agent: agent.running),
    "queued_messages": ("Messages waiting for a turn.", lambda agent: agent.queued),
    "open_asks": ("Asks waiting for a person.", lambda agent: agent.asks),
    "outbox_depth": ("Posts that Band has not confirmed.", lambda agent: agent.outbox),
    "cost_today_usd": ("Cost counted against today's budget.", lambda agent: agent.cost_today_usd),
}


class Metrics:
    """Every argument becomes a label, so pass only names from the config and fixed words."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._totals = CollectorRegistry()
        ours: dict[str, Any] = {"namespace": _NAMESPACE, "registry": self._totals}
        self._turns = Counter("turns", "Turns that ended.", ["agent", "outcome"], **ours)
        self._asks = Counter("asks", "Asks that were resolved.", ["agent", "kind", "decision"], **ours)
        self._reconnects = Counter("reconnects", "Links that were made again.", ["agent", "link"], **ours)
        self._tokens = Counter("tokens", "Model tokens.", ["agent", "direction"], **ours)
        self._cost_usd = Counter("cost_usd", "Cost as OpenCode reports it.", ["agent"], **ours)
        self._durations = Histogram(
            "turn_duration_seconds", "How long turns took.", ["agent"], buckets=TURN_BUCKETS_S, **ours
        )

    def turn_ended(self, agent: str, outcome: str, duration_s: float) -> None:
        self._turns.labels(agent, outcome).inc()
        self._durations.labels(agent).observe(duration_s)

    def ask_resolved(self, agent: str, kind: str, decision: str) -> None:
        self._asks.labels(agent, kind, decision).inc()

    def reconnected(self, agent: str | None, link: Literal["band", "opencode"]) -> None:
        self._reconnects.labels(agent or "", link).inc()

    def spent(self, agent: str, *, cost_usd: float, input_tokens: int, output_tokens: int) -> None:
        """A counter raises on a negative amount, which a corrected report from OpenCode can bring."""
        self._cost_usd.labels(agent).inc(max(cost_usd, 0))
        self._tokens.labels(agent, "input").inc(max(input_tokens, 0))
        self._tokens.labels(agent, "output").inc(max(output_tokens, 0))

    def render(self, status: DaemonStatus) -> bytes:
        """In Prometheus's text format."""
        return generate_latest(self._totals) + generate_latest(_gauges(status))


def _gauges(status: DaemonStatus) -> CollectorRegistry:
    registry = CollectorRegistry()
    ours: dict[str, Any] = {"namespace": _NAMESPACE, "registry": registry}
    for name, (meaning, read) in _AGENT_GAUGES.items():
        gauge = Gauge(name, meaning, ["agent"], **ours)
        for agent in status.agents:
            gauge.labels(agent.name).set(read(agent))
    link_up = Gauge("link_up", "1 while the link is connected and usable.", ["agent", "link"], **ours)
    attention = Gauge("attention", "What is paused, overdue or waiting, or needs a person.", ["agent", "kind"], **ours)
    for agent in status.agents:
        link_up.labels(agent.name, "band").set(agent.band == "up")
        for kind in get_args(AttentionKind):
            attention.labels(agent.name, kind).set(sum(each.kind == kind for each in agent.attention))
    if status.opencode != "off":
        link_up.labels("", "opencode").set(status.opencode == "up" and not status.stuck_directories)
    start_time = Gauge("start_time_seconds", "When the daemon started.", ["version"], **ours)
    start_time.labels(status.version).set(status.started_at)
    return registry
