"""Everything about a room that outlives the process. The journal stores these fields by name."""

from dataclasses import dataclass, field
from enum import StrEnum

from band_opencode.core.asks.grants import Grant
from band_opencode.core.asks.types import Answer, Ask
from band_opencode.core.model.chat import Message, Person
from band_opencode.core.model.choices import Choices, Setting
from band_opencode.core.model.usage import Usage


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    directory: str = ""  # empty until OpenCode has confirmed it
    topic: str = ""  # how its first request began


class Phase(StrEnum):
    PREPARING = "preparing"  # getting the claim and the session ready for a prompt
    RUNNING = "running"  # a prompt's id is written down, and the prompt may have been sent
    STOPPING = "stopping"  # decided, but OpenCode may still be working
    OVER = "over"  # decided and quiet; only the delivery is left to settle


class Outcome(StrEnum):
    REPLIED = "replied"
    SILENT = "silent"
    FAILED = "failed"
    CANCELLED = "cancelled"
    HELD = "held"  # Band stopped the room; the message goes back in the queue


class Reason(StrEnum):
    """Why a turn sends a prompt."""

    REQUEST = "request"
    AFTER_INTERRUPTION = "after_cut"
    AFTER_DECLINE = "after_decline"
    AFTER_STOP = "after_stop"


@dataclass(frozen=True, slots=True)
class OpenAsk:
    number: int
    ask: Ask
    opened_at: float
    expires_at: float


@dataclass(slots=True)
class Turn:
    number: int
    message: Message
    started_at: float
    phase: Phase = Phase.PREPARING
    is_claimed: bool = False
    is_settled: bool = False
    outcome: Outcome | None = None
    error: str | None = None

    session: Session | None = None
    reasons: list[Reason] = field(default_factory=list)  # one for each prompt, sent or due
    prompt_ids: list[str] = field(default_factory=list)
    resends: int = 0
    without_media: bool = False
    compute_s: float = 0.0

    asks: list[OpenAsk] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)  # kept until OpenCode stops listing the ask

    has_spoken: bool = False  # replied or declined through a tool
    has_replied: bool = False
    has_acted: bool = False
    has_worked: bool = False  # used a tool other than Band's chat tools
    is_wrapping_up: bool = False
    usage: Usage = field(default_factory=Usage)
    handled: set[str] = field(default_factory=set)  # what must happen only once in this turn

    @property
    def may_be_running(self) -> bool:
        """True also while a prompt that looked lost is being prepared again."""
        return len(self.prompt_ids) == len(self.reasons) and self.phase in (Phase.PREPARING, Phase.RUNNING)

    def first_time(self, key: str) -> bool:
        if key in self.handled:
            return False
        self.handled.add(key)
        return True


@dataclass(slots=True)
class RoomState:
    roster: tuple[Person, ...] = ()
    queue: list[Message] = field(default_factory=list)
    turn: Turn | None = None
    pending_commands: list[Message] = field(default_factory=list)  # commands that wait on OpenCode
    turns_started: int = 0
    held_message_id: str | None = None  # its turn had begun when Band stopped the room

    session: Session | None = None
    archive: list[Session] = field(default_factory=list)  # newest first
    announced_session_id: str | None = None
    needs_history: bool = True
    history: str = ""  # for the session's first prompt
    last_prompt_id: str | None = None  # where the last turn began
    is_undone: bool = False

    chosen: dict[Setting, str | None] = field(default_factory=dict)  # what is absent follows the config
    effective: Choices = field(default_factory=Choices)
    context_tokens: int = 0
    context_limit: int | None = None
    usage: Usage = field(default_factory=Usage)

    asks_opened: int = 0
    last_ask_closed_at: float = 0.0
    grants: list[Grant] = field(default_factory=list)
    child_rooms: list[str] = field(default_factory=list)

    is_stopped: bool = False
    agent_streak: int = 0
    told: set[str] = field(default_factory=set)  # conditions that the room has heard about, while they last

    @property
    def has_work(self) -> bool:
        return bool(self.turn or self.queue or self.pending_commands)
