"""A room as the rules see it: its state, who may do what in it, and the ways to speak there."""

import math
import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

from band_opencode.core.effects import Audit, Effect, Finished, Post, Spent
from band_opencode.core.events import Prepared
from band_opencode.core.jobs import RemoveWorktree, Steps
from band_opencode.core.model.chat import Identity, Person, with_handles
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.history import Account, Ending, HistoryEntry
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.pace import Pace
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import FromSchedule, Request
from band_opencode.core.model.usage import UNATTENDED_BUDGET_USD, Ledger, Usage
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output import posts
from band_opencode.core.output.posts import Item, Say, TextFile
from band_opencode.core.output.text import shorten
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.core.state import RoomState, Session, Steer

MAX_RECORDED_REQUEST_CHARS = 2_000
MAX_CONDITIONS_TOLD = 1_000


@dataclass(frozen=True, slots=True)
class Agent:
    """What an agent's rooms have in common."""

    identity: Identity
    server_name: str  # of its MCP registration
    ledger: Ledger
    daily_budget_usd: float | None = None
    chat_tools: Container[str] = ()
    secrets: Secrets = field(default_factory=Secrets)
    first_started_at: float = 0.0  # when its state file was made; 0 if that is not known
    band_ahead_s: Callable[[], float] = lambda: 0.0  # how far Band's clock is ahead of the host's
    name: str = "agent"  # in the config
    host_timezone: str = "UTC"
    stamp_secret: str = field(default="", repr=False)  # the same after a restart
    pace: Pace = field(default_factory=Pace)
    is_throttled: Callable[[], bool] = lambda: False  # Band has lately answered 429
    has_forge: bool = False
    is_being_removed: bool = False  # it finishes its turns, and begins no other


@dataclass(slots=True)
class InFlight:
    """What this process has under way for a room. A restart forgets it, so the rules start it all again."""

    awake_since: float = 0.0
    knows_configured_schedules: bool = False
    is_claiming: bool = False
    is_calling: bool = False
    next_call_at: float = 0.0
    prepared: tuple[Prepared, float] | None = None
    unconfirmed: tuple[Progress, float] | None = None  # a LOST or INTERRUPTED seen once, and when
    is_sending: bool = False
    is_aborting: bool = False
    failed_calls: int = 0
    ignored_aborts: int = 0
    unreachable_since: float | None = None
    waits_for_a_process: bool = False  # that is why it is unreachable
    running_tool: str | None = None
    rows_narrated: int = 0  # in this turn
    summary_at: float = 0.0  # when the turn's folded narration is due
    steer_to_send: Steer | None = None
    steers_sent: set[str] = field(default_factory=set)  # by request id
    newest_step_id: str = ""  # of those that have called a tool
    running_command: Steps | None = None
    clearing: RemoveWorktree | None = None  # of a merged task; turns and commands wait for it
    next_clearing_at: float = 0.0
    is_up_to_date: bool = False  # the turn's worktree is known to be there, and has what the remote has
    kept_folders: set[str] = field(default_factory=set)  # those that this turn could not remove
    is_planned: bool = False  # this turn has fetched the base for its new worktree
    waiting_since: dict[str, float] = field(default_factory=dict)  # by requester

    @property
    def is_unreachable(self) -> bool:
        return self.unreachable_since is not None

    def forget_turn(self) -> None:
        self.prepared = self.unconfirmed = self.running_tool = self.steer_to_send = None
        self.failed_calls = self.ignored_aborts = self.rows_narrated = 0
        self.is_planned = self.is_up_to_date = False
        self.steers_sent.clear()
        self.kept_folders.clear()


@dataclass(slots=True)
class LookedUp:
    """What the rules need from the disk. They do no I/O, so the driver reads it before an event."""

    other_agents_worktree: Worktree | None = None  # for `worktree_of`, as last read
    other_agents_problem: Problem | None = None  # why it could not be read this time
    history: Sequence[HistoryEntry] = ()  # for `/history`, newest first


class Room:
    def __init__(self, room_id: str, agent: Agent, policy: Policy, state: RoomState) -> None:
        self.id = room_id
        self.agent = agent
        self.configured_policy = policy
        self.state = state
        self.in_flight = InFlight()
        self.looked_up = LookedUp()
        self.now = 0.0
        self.deadline = math.inf  # when the room next needs a Tick
        self.effects: list[Effect] = []
        self.after_the_answer: list[tuple[str, Person]] = []  # what a command has to tell others

    @property
    def policy(self) -> Policy:
        """The configured one, in the project that the room has chosen."""
        configured = self.configured_policy
        directory = configured.projects.get(self.state.task.project or "")
        return configured.model_copy(update={"directory": directory}) if directory else configured

    @property
    def worktree(self) -> Worktree | None:
        """The one to work in now, if the room works in one and it is ready."""
        policy = self.policy
        if policy.worktree_of:
            worktree = self.looked_up.other_agents_worktree
        else:
            worktree = self.state.task.worktree if policy.has_own_branches else None
        return worktree if worktree and worktree.is_ready else None

    # Time

    def is_due(self, at: float) -> bool:
        """True if `at` has come; otherwise the room will be woken when it does."""
        self.wake_at(at)
        return at <= self.now

    def wake_at(self, at: float) -> None:
        if at > self.now:
            self.deadline = min(self.deadline, at)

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
        """Anyone can add an agent to a room of their own, where nobody who answers for it would see."""
        if self.policy.allowed_senders is not None:
            return _is_listed(person, self.policy.allowed_senders)
        return self.is_approver(person) or bool(self.approvers_present()) or self._is_owners_agent(person)

    def _is_owners_agent(self, person: Person) -> bool:
        owner = self.agent.identity.owner_handle
        if owner is None or not person.is_agent:
            return False
        return (person.handle or "").casefold().startswith(f"{owner.casefold()}/")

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

    def listener(self, requester: Person) -> Person | None:
        """The human who should hear about some work: whoever answers for it if they are here, else one in charge."""
        present = (person for person in self.roster if person.id == requester.id and not person.is_agent)
        return next(present, None) or self.human_in_charge()

    def listener_for(self, request: Request) -> Person | None:
        return self.listener(request.requester)

    def addressee(self, request: Request) -> Person:
        """Band takes no mention of someone who is not in the room, as the owner of unattended work may not be."""
        is_here = request.origin.is_message or any(person.id == request.requester.id for person in self.roster)
        return request.requester if is_here else self.human_in_charge() or request.requester

    @property
    def are_agents_paused(self) -> bool:
        return self.state.is_paused or 0 < self.policy.max_agent_turns <= self.state.agent_streak

    @property
    def daily_budget_usd(self) -> float | None:
        """A schedule that was set in the room is unattended work too, though the config does not show it."""
        budget, state = self.agent.daily_budget_usd, self.state
        if budget is None and (state.schedules or any(isinstance(r.origin, FromSchedule) for r in state.open_requests)):
            return UNATTENDED_BUDGET_USD
        return None if budget == math.inf else budget

    @property
    def is_over_budget(self) -> bool:
        limit = self.daily_budget_usd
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

    def choices_for(self, request: Request) -> Choices:
        return request.choices or self.choices

    def is_current(self, session: Session | None) -> bool:
        current = self.state.task.session
        return session is not None and current is not None and session.id == current.id

    def note_followed(self, prompt_id: str) -> None:
        if session := self.state.task.session:
            self.state.task.session = replace(session, followed_prompt_id=max(session.followed_prompt_id, prompt_id))

    # Speaking

    def readable(self, request: Request) -> str:
        """Its text as it may be shown and kept: with handles for mentions, and no secrets."""
        return self.agent.secrets.mask(with_handles(request.body, self.roster))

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
            if request.requester.is_agent:
                self.state.agent_streak += 1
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
        if request.ship or not request.origin.is_message:
            what = "Shipping for" if request.only_ships else "The work from"
            self.notify(f"{what} {request.source} has failed. {note.content}", self.listener_for(request))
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
        text = shorten(self.readable(request), MAX_RECORDED_REQUEST_CHARS)
        entry = HistoryEntry(
            id=request.id,
            ended_at=self.now,
            room_id=self.id,
            room_title=self.state.title,
            origin=request.origin.label,
            who=request.asker,
            request=text,
            outcome=ending,
            reason=reason,
            duration_s=round(account.duration_s, 2),
            usage=account.usage,
            commands=tuple(account.commands.values()),
            files=tuple(account.files),
            asks=tuple(account.asks),
            is_incomplete=account.is_incomplete,
            reply="" if request.forge_event else account.reply,
            answer=account.answer,
            shipped=account.shipped,
            model=account.model,
            about=request.origin.about,
            refused_hosts=tuple(account.refused_hosts),
        )
        self.effects.append(Finished(entry))

    def settle(self, request: Request, error: str | None = None, is_claimed: bool = False) -> None:
        """Tell the request's origin that it has been dealt with."""
        self.post(request.origin.settlement(request.id, error, is_claimed))


def _is_listed(person: Person, entries: Sequence[str]) -> bool:
    return person.is_named_in(entries) or ("*" in entries and not person.is_agent)
