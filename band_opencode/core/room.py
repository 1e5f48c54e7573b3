"""A room as the rules see it: its state, who may do what in it, and the ways to speak there."""

import math
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from band_opencode.core.effects import Audit, Effect, Finished, Post, Spent
from band_opencode.core.events import Prepared
from band_opencode.core.jobs import Steps
from band_opencode.core.model.chat import Identity, Person, with_handles
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.history import Account, Ending, HistoryEntry
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.pace import Pace
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Request
from band_opencode.core.model.usage import Ledger, Usage
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output import posts
from band_opencode.core.output.posts import Item, Say, TextFile
from band_opencode.core.output.text import shorten
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import Reservation, RoomState, Session, Steer

MAX_ARCHIVED_SESSIONS = 100
MAX_RECORDED_REQUEST_CHARS = 2_000
MAX_CONDITIONS_TOLD = 1_000


@dataclass(frozen=True, slots=True)
class Agent:
    """What an agent's rooms have in common."""

    identity: Identity
    server_name: str  # of its MCP registration
    seen: Container[str]  # ids of the requests that it has taken in
    ledger: Ledger
    daily_budget_usd: float | None = None
    chat_tools: Container[str] = ()
    secrets: Secrets = field(default_factory=Secrets)
    first_started_at: float = 0.0  # when its state file was made; 0 if that is not known
    band_ahead_s: Callable[[], float] = lambda: 0.0  # how far Band's clock is ahead of the host's
    name: str = "agent"  # in the config
    worktree_of: Callable[[str, str], Worktree | None] = lambda agent, room_id: None
    host_timezone: str = "UTC"
    recent_history: Callable[[str, int], Sequence[HistoryEntry]] = lambda room_id, count: ()  # newest first
    stamp_secret: str = field(default="", repr=False)  # the same after a restart
    pace: Pace = field(default_factory=Pace)
    is_throttled: Callable[[], bool] = lambda: False  # Band has lately answered 429
    is_being_removed: bool = False  # it finishes its turns, and begins no other


@dataclass(slots=True)
class InFlight:
    """What this process has under way for a room. A restart forgets it, so the rules start it all again."""

    awake_since: float = 0.0
    knows_configured_schedules: bool = False
    is_claiming: bool = False
    claim_refusal: Problem | None = None  # of a turn whose prompt may have run already
    is_calling: bool = False
    next_call_at: float = 0.0
    prepared: tuple[Prepared, float] | None = None
    reservation: Reservation | None = None  # the last that this process made
    unconfirmed: tuple[Progress, float] | None = None  # a LOST or INTERRUPTED seen once, and when
    is_sending: bool = False
    is_aborting: bool = False
    failed_calls: int = 0
    ignored_aborts: int = 0
    unreachable_since: float | None = None
    running_tool: str | None = None
    rows_narrated: int = 0  # in this turn
    summary_at: float = 0.0  # when the turn's folded narration is due
    steer_to_send: Steer | None = None
    steers_sent: set[str] = field(default_factory=set)  # by request id
    newest_step_id: str = ""  # of those that have called a tool
    running_command: Steps | None = None
    waiting_since: dict[str, float] = field(default_factory=dict)  # by requester

    @property
    def is_unreachable(self) -> bool:
        return self.unreachable_since is not None

    def forget_turn(self) -> None:
        self.prepared = self.unconfirmed = self.claim_refusal = self.running_tool = self.steer_to_send = None
        self.failed_calls = self.ignored_aborts = self.rows_narrated = 0
        self.steers_sent.clear()


class Room:
    def __init__(self, room_id: str, agent: Agent, policy: Policy, state: RoomState) -> None:
        self.id = room_id
        self.agent = agent
        self.configured_policy = policy
        self.state = state
        self.in_flight = InFlight()
        self.now = 0.0
        self.deadline = math.inf  # when the room next needs a Tick
        self.effects: list[Effect] = []
        self.after_the_answer: list[tuple[str, Person]] = []  # what a command has to tell others

    @property
    def policy(self) -> Policy:
        """The configured one, in the project that the room has chosen."""
        configured = self.configured_policy
        directory = configured.projects.get(self.state.project or "")
        return configured.model_copy(update={"directory": directory}) if directory else configured

    @property
    def worktree(self) -> Worktree | None:
        """The one to work in now, if the room works in one and it is ready."""
        policy = self.policy
        if policy.worktree_of:
            worktree = self.agent.worktree_of(policy.worktree_of, self.id)
        else:
            worktree = self.state.worktree if policy.isolation == "worktree" else None
        return worktree if worktree and worktree.is_ready else None

    # Time

    def is_due(self, at: float) -> bool:
        """True if `at` has come; otherwise the room will be woken when it does."""
        if at > self.now:
            self.deadline = min(self.deadline, at)
        return at <= self.now

    @property
    def band_now(self) -> float:
        return self.now + self.agent.band_ahead_s()

    @property
    def timezone(self) -> str:
        return self.policy.timezone or self.agent.host_timezone

    def time_of(self, request: Request) -> float:
        """When it was made, by the host's clock."""
        return request.made_at - self.agent.band_ahead_s()

    def call_within(self, delay_s: float) -> None:
        self.in_flight.next_call_at = min(self.in_flight.next_call_at, self.now + delay_s)

    # Who may do what

    @property
    def roster(self) -> Sequence[Person]:
        return self.state.roster

    def is_approver(self, person: Person) -> bool:
        return person.id == self.agent.identity.owner_id or _is_listed(person, self.policy.approvers)

    def may_prompt(self, person: Person) -> bool:
        return self.policy.allowed_senders is None or _is_listed(person, self.policy.allowed_senders)

    def approvers_present(self) -> list[Person]:
        return [p for p in self.roster if self.is_approver(p) and p.id != self.agent.identity.person.id]

    @property
    def owner(self) -> Person:
        owner_id = self.agent.identity.owner_id
        handle = (self.agent.identity.person.handle or "owner").partition("/")[0]  # an agent's is `owner/slug`
        return next((person for person in self.roster if person.id == owner_id), Person(owner_id, handle=handle))

    def human_in_charge(self) -> Person | None:
        """The owner if they are here, else an approver, else any person."""
        humans = [person for person in self.roster if not person.is_agent]
        owner_id = self.agent.identity.owner_id
        return min(humans, key=lambda person: (person.id != owner_id, not self.is_approver(person)), default=None)

    def human_for(self, person: Person) -> Person | None:
        return self.human_in_charge() if person.is_agent else person

    def listener_for(self, request: Request) -> Person | None:
        """The human who should hear about a request: whoever answers for it if they are here, else one in charge."""
        present = (person for person in self.roster if person.id == request.requester.id and not person.is_agent)
        return next(present, None) or self.human_in_charge()

    @property
    def are_agents_paused(self) -> bool:
        return self.state.is_paused or 0 < self.policy.max_agent_turns <= self.state.agent_streak

    @property
    def is_over_budget(self) -> bool:
        limit = self.agent.daily_budget_usd
        return limit is not None and self.agent.ledger.today(self.now).cost_usd >= limit

    def spend(self, usage: Usage) -> None:
        self.state.usage += usage
        self.agent.ledger.add(usage, self.now)
        self.effects.append(Spent(usage))

    def audit(self, who: Person | None, what: str, decision: str, rule: str, ask_kind: str | None = None) -> None:
        what = shorten(self.agent.secrets.mask(what), 2000)
        self.effects.append(Audit(who, what, decision, rule, ask_kind))

    # Sessions and choices

    @property
    def choices(self) -> Choices:
        chosen, policy = self.state.chosen, self.policy
        return Choices(
            chosen.get("model", policy.model), chosen.get("variant", policy.variant), chosen.get("mode", policy.agent)
        )

    def is_current(self, session: Session | None) -> bool:
        return session is not None and self.state.session is not None and session.id == self.state.session.id

    def note_followed(self, prompt_id: str) -> None:
        if session := self.state.session:
            self.state.session = replace(session, followed_prompt_id=max(session.followed_prompt_id, prompt_id))

    def archive_session(self) -> None:
        state = self.state
        if state.session:
            state.archive = [state.session, *state.archive][:MAX_ARCHIVED_SESSIONS]
        state.session = state.last_prompt_id = state.first_refused_prompt_id = state.held_request_id = None
        state.history, state.context_tokens, state.effective = "", 0, Choices()
        state.needs_history = state.is_undone = False

    # Speaking

    def post(self, items: Iterable[Item], room_id: str | None = None) -> None:
        self.effects.extend(Post(room_id or self.id, item) for item in items)

    def say(self, text: str, to: Iterable[Person]) -> None:
        self.post(posts.messages(self.agent.secrets.mask(text), [person.id for person in to]))

    def notify(self, text: str, person: Person | None) -> None:
        """News that nobody asked for. An agent would answer it, so only a human is mentioned."""
        if person and not person.is_agent:
            self.say(text, [person])
        else:
            self.post(posts.notes("thought", self.agent.secrets.mask(text)))

    def alert(self, condition: str, text: str, person: Person | None) -> bool:
        """Tell a human of trouble that concerns `person`, once while it lasts. False if that has been done."""
        told = self.state.told
        if condition in told:
            return False
        if len(told) >= MAX_CONDITIONS_TOLD:
            told.clear()
        told.add(condition)
        self.notify(text, person and self.human_for(person))
        return True

    def forget_conditions(self, prefix: str) -> None:
        self.state.told = {condition for condition in self.state.told if not condition.startswith(prefix)}

    def answer(self, request: Request, text: str) -> None:
        """Reply to a request that needs no turn, and settle it."""
        if request.requester.is_agent and self.are_agents_paused:
            self.notify(text, None)
        else:
            self.say(text, [request.requester])
            self.state.agent_streak += request.requester.is_agent
        while self.after_the_answer:
            self.notify(*self.after_the_answer.pop(0))
        self.settle(request)

    def send_file(self, caption: str, file: TextFile, to: Person) -> None:
        self.post([Say(caption, (to.id,), file=TextFile(file.name, self.agent.secrets.mask(file.content)))])

    def report(self, request: Request, problem: Problem, provider: str, condition: str | None = None) -> str:
        """Post a failure, and return its text. `condition` names its cause, where the text alone would not."""
        note = posts.failure(self.agent.secrets.mask(str(problem)), problem, provider)
        self.post([note])
        requester = request.requester  # the event mentions nobody, which is enough only for someone who is waiting
        if not request.origin.is_message:
            self.notify(f"The work from {request.source} has failed. {note.content}", self.listener_for(request))
        elif requester.is_agent:
            cause = condition or "failure:" + re.sub(r"\d+", "", note.content)[:100]
            self.alert(cause, f"A request from {requester.label} has failed. {note.content}", requester)
        return note.content

    def refuse(self, request: Request, problem: Problem) -> None:
        error = self.report(request, problem, "band-runtime")
        self.settle(request, error)
        self.record(request, "failed", error)

    def record(self, request: Request, ending: Ending, reason: str | None = None) -> None:
        """Write a finished request into the history."""
        account = request.account or Account()
        text = shorten(self.agent.secrets.mask(with_handles(request.body, self.roster)), MAX_RECORDED_REQUEST_CHARS)
        entry = HistoryEntry(
            id=request.id,
            ended_at=self.now,
            room_id=self.id,
            room_title=self.state.title,
            origin=request.origin.label,
            who=request.requester.label,
            request=text,
            outcome=ending,
            reason=reason,
            duration_s=round(account.duration_s, 2),
            usage=account.usage,
            commands=tuple(account.commands.values()),
            files=tuple(account.files),
            asks=tuple(account.asks),
            is_incomplete=account.is_incomplete,
            reply=account.reply,
        )
        self.effects.append(Finished(entry))

    def settle(self, request: Request, error: str | None = None, is_claimed: bool = False) -> None:
        """Tell the request's origin that it has been dealt with."""
        self.post(request.origin.settlement(request.id, error, is_claimed))


def _is_listed(person: Person, entries: Sequence[str]) -> bool:
    return person.is_named_in(entries) or ("*" in entries and not person.is_agent)
