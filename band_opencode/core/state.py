"""Everything about a room that outlives the process.

This is a stored format, with every type that it refers to. A change to any of them needs a migration in `store`.
"""

from dataclasses import dataclass, field, fields
from enum import StrEnum

from band_opencode.core.asks.grants import Grant
from band_opencode.core.asks.types import Answer, Ask
from band_opencode.core.model.chat import Person
from band_opencode.core.model.choices import Choices, Setting
from band_opencode.core.model.following import FollowedPullRequest, ForgePost, Head
from band_opencode.core.model.history import Account
from band_opencode.core.model.requests import FromForge, Request
from band_opencode.core.model.schedules import Schedule
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.model.usage import Usage
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy


@dataclass(frozen=True, slots=True)
class Session:
    id: str
    directory: str = ""  # empty until OpenCode has confirmed it
    topic: str = ""  # how its first request began
    followed_prompt_id: str = ""  # the newest prompt in it that has had a turn; later prompts sort later
    left_at: float = 0.0  # when the room last moved on from it; it orders `/sessions`
    model_to_return_to: str | None = None  # after a fallback, since OpenCode keeps to a session's last model


class TaskState(StrEnum):
    OPEN = "open"  # it may have work that is not pushed
    SHIPPED = "shipped"  # it has changed no file since its last push
    FAILED = "failed"  # as its last request did
    STOPPED = "stopped"  # likewise
    DONE = "done"  # by `/done`


@dataclass(slots=True)
class Task:
    """One piece of work: a session, and in a worktree room a branch. `tasks.py` says which one a request gets."""

    number: int
    project: str | None = None  # a name from the policy's `projects`; None for its `directory`
    title: str = ""  # how its first request began
    origin: str = ""  # that request's label
    started_at: float = 0.0  # 0 until then, or if it is not known
    state: TaskState = TaskState.OPEN
    is_a_persons: bool = False  # someone has opened it, or sent a message in it
    ended_in_a_delivery: bool = False  # its last turn was to ship, and all went well

    worktree: Worktree | None = None
    borrowed_folder: str = ""  # with `worktree_of`, the other agent's worktree that it works in
    base_branch: str | None = None  # as in the request that began it

    pull_requests: list[FollowedPullRequest] = field(default_factory=list)  # newest first
    head: Head = field(default_factory=Head)
    fix_tries: int = 0  # of CI failures, since it was last green or got other work
    issue: FromForge | None = None  # that it began with, less its text
    is_withdrawn: bool = False  # that issue has been closed, or has lost its label

    session: Session | None = None
    earlier_sessions: list[Session] = field(default_factory=list)  # newest first
    needs_history: bool = False
    history: str = ""  # for the session's first prompt
    last_prompt_id: str | None = None  # where the last turn began
    is_undone: bool = False
    first_refused_prompt_id: str | None = None  # since which the provider has refused every turn
    held_request_id: str | None = None  # its turn had begun when it was held
    effective: Choices = field(default_factory=Choices)
    context_tokens: int = 0
    context_limit: int | None = None

    @property
    def has_its_folder(self) -> bool:
        """Without it, OpenCode must not be asked about the session: it would remember the folder as no repository."""
        return self.worktree is None or self.worktree.is_ready

    @property
    def pull_request(self) -> FollowedPullRequest | None:
        """The newest from the branch that it is on."""
        return next((p for p in self.pull_requests if self.worktree and p.branch == self.worktree.branch), None)

    @property
    def has_an_open_pull_request(self) -> bool:
        """From any of its branches."""
        return any(not pull.is_finished for pull in self.pull_requests)

    @property
    def is_empty(self) -> bool:
        return not (self.session or self.earlier_sessions or self.worktree)


@dataclass(frozen=True, slots=True)
class AppliedPolicy:
    """The parts of a policy that stored work and grants depend on, kept so that a change is noticed."""

    runtime: str  # as in `Policy.runs_on`
    directory: str
    isolation: str
    approval_mode: str
    approval_timeout_reply: str
    approvers: tuple[str, ...]
    allowed_senders: tuple[str, ...] | None

    @classmethod
    def of(cls, policy: Policy) -> "AppliedPolicy":
        return cls(policy.runs_on, *(getattr(policy, key.name) for key in fields(cls)[1:]))

    @property
    def place(self) -> tuple[str, str]:
        return self.directory, self.isolation


class Phase(StrEnum):
    """How far a turn has come. `turn/lifecycle.py` explains each."""

    PREPARING = "preparing"
    RUNNING = "running"
    RESENDING = "resending"
    STOPPING = "stopping"
    COMMITTING = "committing"
    CATCHING_UP = "catching_up"
    SEARCHING = "searching"
    CHECKING = "checking"
    SIGNING = "signing"
    PUSHING = "pushing"
    SHIP_COMMAND = "ship_command"
    PULL_REQUEST = "pull_request"
    OVER = "over"


class ClaimState(StrEnum):
    """Where a turn stands with its request's origin."""

    UNCLAIMED = "unclaimed"
    CLAIMED = "claimed"
    SETTLED = "settled"


class Outcome(StrEnum):
    REPLIED = "replied"
    SILENT = "silent"
    FAILED = "failed"
    CANCELLED = "cancelled"
    HELD = "held"  # it has to wait, so the request goes back in the queue


class Action(StrEnum):
    """What the model can do with its tools that bears on a turn's outcome."""

    REPLIED = "replied"  # sent a message to this room
    DECLINED = "declined"  # chose not to reply
    ACTED = "acted"  # changed something else on Band
    WORKED = "worked"  # used a tool other than Band's chat tools


class Reason(StrEnum):
    """Why a turn sends a prompt."""

    REQUEST = "request"
    AFTER_INTERRUPTION = "after_interruption"
    AFTER_DECLINE = "after_decline"
    AFTER_STOP = "after_stop"
    AFTER_SETBACK = "after_setback"


@dataclass(slots=True)
class TurnPrompt:
    reason: Reason
    id: str | None = None  # stored before the prompt is first sent
    resends: int = 0
    without_media: bool = False


@dataclass(frozen=True, slots=True)
class OpenAsk:
    number: int
    ask: Ask
    opened_at: float
    expires_at: float


@dataclass(slots=True)
class Steer:
    request: Request
    has_joined: bool = False  # the model has been given it as part of the turn


@dataclass(slots=True)
class Folded:
    """Narration that was not shown, and has not been summarised yet."""

    calls: dict[str, int] = field(default_factory=dict)  # by tool
    failures: int = 0
    thoughts: int = 0


@dataclass(slots=True)
class Turn:
    number: int
    request: Request
    started_at: float
    prompts: list[TurnPrompt]  # the last is the one that is running or due
    phase: Phase = Phase.PREPARING
    claim: ClaimState = ClaimState.UNCLAIMED
    outcome: Outcome | None = None
    error: str | None = None

    session: Session | None = None
    sent_under: AppliedPolicy | None = None  # as of its last prompt
    compute_s: float = 0.0
    usage: Usage = field(default_factory=Usage)
    last_step_was_final: bool = False
    account: Account = field(default_factory=Account)
    steers: list[Steer] = field(default_factory=list)
    instructions: str | None = None  # what the project's command expands to; empty if the request is none
    logs: str | None = None  # of the failing checks that the request is about, once they have been read
    wake_up: str | None = None  # the name of the schedule that the model has set
    folded: Folded | None = None
    shipment: Shipment | None = None  # once the work is committed

    asks: list[OpenAsk] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)  # kept until OpenCode stops listing the ask
    actions: set[Action] = field(default_factory=set)
    reply_step_id: str | None = None  # the last step in which the model sent the requester a message
    work_step_id: str | None = None  # the last in which it used a tool for anything but talking or its to-do list
    handled: set[str] = field(default_factory=set)  # what must happen only once in this turn

    @property
    def prompt(self) -> TurnPrompt:
        return self.prompts[-1]

    @property
    def prompt_ids(self) -> list[str]:
        """Of the prompts that may have been sent."""
        return [prompt.id for prompt in self.prompts if prompt.id]

    @property
    def is_preparing(self) -> bool:
        """A prompt has yet to be sent, perhaps again, or the delivery has yet to begin."""
        return self.phase in (Phase.PREPARING, Phase.RESENDING)

    @property
    def has_a_prompt_out(self) -> bool:
        """OpenCode may be running it."""
        return self.phase in (Phase.RUNNING, Phase.RESENDING, Phase.STOPPING)

    @property
    def is_delivering(self) -> bool:
        """The model has no part in it now."""
        return self.request.only_ships

    @property
    def has_pushed(self) -> bool:
        return self.shipment is not None and self.shipment.is_pushed

    @property
    def has_acted(self) -> bool:
        """The model has done or said something through a tool, which running the prompt again would repeat."""
        return bool(self.work_step_id or self.actions)

    @property
    def has_replied(self) -> bool:
        return Action.REPLIED in self.actions or self.account.has_replied

    @property
    def has_given_its_answer(self) -> bool:
        """Through a tool, with no work after it. A mere "On it." leaves the answer still to come."""
        if self.reply_step_id is None:
            return Action.DECLINED in self.actions
        return self.work_step_id is None or self.work_step_id < self.reply_step_id

    def has_prompted_for(self, reason: Reason) -> bool:
        return any(prompt.reason is reason for prompt in self.prompts)

    def first_time(self, key: str) -> bool:
        if key in self.handled:
            return False
        self.handled.add(key)
        return True


@dataclass(frozen=True, slots=True)
class LastTurn:
    started_at: float
    ended_at: float
    requester: Person


@dataclass(frozen=True, slots=True)
class Invocation:
    """A room command, parsed."""

    request: Request
    name: str
    argument: str

    @property
    def sender(self) -> Person:
        return self.request.requester

    def __str__(self) -> str:
        return f"/{self.name} {self.argument}".strip()


@dataclass(slots=True)
class RoomState:
    title: str = ""
    roster: tuple[Person, ...] = ()
    queue: list[Request] = field(default_factory=list)
    turn: Turn | None = None
    pending_commands: list[Invocation] = field(default_factory=list)  # they wait on OpenCode
    turns_started: int = 0
    last_turn: LastTurn | None = None
    applied_policy: AppliedPolicy | None = None

    # The one that was last worked in or opened comes first.
    tasks: list[Task] = field(default_factory=lambda: [Task(1, needs_history=True)])
    open_task_number: int = 1  # messages go on with that one
    tasks_made: int = 1
    worktrees_made: int = 0
    announced_session_id: str | None = None
    forge_outbox: list[ForgePost] = field(default_factory=list)  # oldest first

    chosen: dict[Setting, str | None] = field(default_factory=dict)  # what is absent follows the config
    is_mode_unchecked: bool = False  # it was chosen while OpenCode could not say whether it exists
    failed_mode_change: tuple[float, float] | None = None  # when it was sent and answered, by Band's clock
    usage: Usage = field(default_factory=Usage)

    asks_opened: int = 0
    last_ask_closed_at: float = 0.0
    grants: list[Grant] = field(default_factory=list)
    child_rooms: list[str] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    schedules_made: int = 0

    is_stopped: bool = False  # by Band's own stop button
    is_full: bool = False  # Band takes no more rows here
    is_removed: bool = False
    is_paused: bool = False  # `/stop` has made other agents' messages wait
    agent_streak: int = 0
    told: set[str] = field(default_factory=set)  # conditions that the room has heard about, while they last

    def undecided_turn(self, number: int) -> Turn | None:
        """That turn, unless it has its outcome or is gone. A tool's call can come later than either."""
        turn = self.turn
        return turn if turn and turn.number == number and not turn.outcome else None

    def find_task(self, number: int | None) -> Task | None:
        return next((task for task in self.tasks if task.number == number), None)

    @property
    def open_task(self) -> Task:
        task = self.find_task(self.open_task_number)
        assert task
        return task

    @property
    def task(self) -> Task:
        """The one that the room works in now: the turn's, or else the open one."""
        return (self.turn and self.find_task(self.turn.request.task)) or self.open_task

    @property
    def has_work(self) -> bool:
        return bool(self.turn or self.pending_commands or (self.queue and not self.is_removed))

    @property
    def is_muted(self) -> bool:
        """Nothing can be posted, so no work should be done."""
        return self.is_stopped or self.is_full or self.is_removed

    @property
    def open_requests(self) -> list[Request]:
        running = [self.turn.request, *(steer.request for steer in self.turn.steers)] if self.turn else []
        return [*running, *self.queue]
