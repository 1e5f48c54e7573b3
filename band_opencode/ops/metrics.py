"""Running totals. They are plain numbers until someone scrapes them: see `health`."""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Literal

TURN_BUCKETS_S = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, float("inf"))


class Metrics:
    """Every argument becomes a label, so pass only names from the config and fixed words."""

    def __init__(self) -> None:
        self.turns: Counter[tuple[str, str]] = Counter()
        self.turns_by_bucket: defaultdict[str, Counter[float]] = defaultdict(Counter)
        self.turn_seconds: defaultdict[str, float] = defaultdict(float)
        self.asks: Counter[tuple[str, str, str]] = Counter()
        self.reconnects: Counter[tuple[str, str]] = Counter()
        self.tokens: Counter[tuple[str, str]] = Counter()
        self.cost_usd: defaultdict[str, float] = defaultdict(float)

    def turn_ended(self, agent: str, outcome: str, duration_s: float) -> None:
        self.turns[agent, outcome] += 1
        self.turns_by_bucket[agent][TURN_BUCKETS_S[bisect_left(TURN_BUCKETS_S, duration_s)]] += 1
        self.turn_seconds[agent] += duration_s

    def ask_resolved(self, agent: str, kind: str, decision: str) -> None:
        self.asks[agent, kind, decision] += 1

    def reconnected(self, agent: str | None, link: Literal["band", "opencode"]) -> None:
        self.reconnects[agent or "", link] += 1

    def spent(self, agent: str, *, cost_usd: float, input_tokens: int, output_tokens: int) -> None:
        self.cost_usd[agent] += cost_usd
        self.tokens[agent, "input"] += input_tokens
        self.tokens[agent, "output"] += output_tokens
