"""Tokens and money: a model call's usage, and the agent's daily budget."""

from dataclasses import dataclass, field

DAY_S = 86_400
UNATTENDED_BUDGET_USD = 50.0  # a day, for work that nobody watches, unless the operator sets another figure


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0  # reasoning included
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cost_usd + other.cost_usd,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def cached(self) -> str:
        """What the provider read from its cache, and its share of all that the model was sent."""
        share = self.cache_read_tokens / max(self.tokens - self.output_tokens, 1)
        return f"{self.cache_read_tokens:,} cached ({share:.0%} of the input)"

    def __str__(self) -> str:
        cached = f", {self.cached}" if self.cache_read_tokens else ""
        cached += f", {self.cache_write_tokens:,} written to the cache" if self.cache_write_tokens else ""
        return f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out{cached}, {dollars(self.cost_usd)}"


@dataclass(slots=True)
class Ledger:
    """What all of an agent's rooms have spent on one UTC day."""

    day: int = 0
    usage: Usage = field(default_factory=Usage)

    def today(self, now: float) -> Usage:
        return self.usage if now // DAY_S <= self.day else Usage()

    def is_misdated(self, now: float) -> bool:
        """A clock that was set back a little refunds nothing. One that was days ahead must not block all those days."""
        return self.day > now // DAY_S + 1

    def add(self, usage: Usage, now: float) -> None:
        today = int(now // DAY_S)
        self.usage = self.today(now) + usage
        self.day = today if self.is_misdated(now) else max(self.day, today)

    @property
    def resets_at(self) -> float:
        return (self.day + 1) * DAY_S


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"
