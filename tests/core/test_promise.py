"""The promise, under any order of events: each message has one outcome, and its prompt runs once.

The rules face a small model of OpenCode. A call takes effect in one step and returns in another, so anything can
come between the two, a crash included.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import count

import hypothesis
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import Observation, Progress, Step
from band_opencode.core.model.problems import Problem, SessionBusy, Unreachable
from band_opencode.core.model.usage import Usage
from band_opencode.core.state import Outcome, Phase
from band_opencode.core.turn.steering import MAX_STEERS
from tests.support.rules import GUEST, OWNER, Scene

choice = st.integers(0, 50)


@dataclass
class Run:
    work: str
    session_id: str
    progress: Progress = Progress.BUSY
    error: Problem | None = None
    asks: list = field(default_factory=list)
    waiting: list = field(default_factory=list)  # steers, until its next step
    joined: list = field(default_factory=list)  # their ids, from then on
    earlier: set = field(default_factory=set)  # the ids of the steers that the session held when it began


def unreachable(call):
    problem = Unreachable("Down.")
    return ev.JobDone(problem) if isinstance(call, jobs.Job) else ev.CallFailed(call.turn, problem)


def work_in(text):
    return found[0] if (found := re.search(r"work-\d+", text)) else None


def steers_in(text):
    return re.findall(r"steer-\d+", text)


class Promise(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scene = Scene()
        self.sent = []  # every message on Band
        self.unpushed = []
        self.results = []  # of calls that took effect and have not returned
        self.runs = {}  # by prompt id
        self.started = []  # (work, session id) for each request that reached the model, in order
        self.last_work = {}  # by session: what a follow-up prompt there carries on with
        self.is_up = True
        self.loses_next_prompt = False
        self.slow_send = None  # its prompt seems lost, and may yet start
        self.was_disturbed = False
        self.steers_heard = defaultdict(set)  # the ids of the prompts in which the model has read each
        self.steers_of = defaultdict(set)  # by the request whose turn they were part of
        self.steer_ids = (f"steer_{number:06}" for number in count())

    @property
    def running(self):
        return next((run for run in self.runs.values() if run.progress is Progress.BUSY), None)

    # Band

    @rule(by=st.sampled_from([OWNER, GUEST]), is_pushed=st.booleans(), then=st.integers(0, 6))
    def someone_sends_work(self, by, is_pushed, then):
        self.sent.append(message := self.scene.message(f"work-{len(self.sent)}", by))
        if is_pushed:
            self.scene.tell(ev.Received(message))
        else:
            self.unpushed.append(message)
        self.calls_go_through(then)

    @rule(text=st.sampled_from(["approve", "reject", "always", "/stop", "/status", "/new", "/queue clear"]))
    def someone_answers_or_commands(self, text):
        self.was_disturbed |= text in ("/stop", "/new", "/queue clear")
        self.sent.append(self.scene.say(text))

    @rule(
        text=st.sampled_from(["/diff", "/undo", "/redo", "/compact", "/models", "/model a/b"]), then=st.integers(0, 3)
    )
    def someone_gives_a_command_that_needs_opencode(self, text, then):
        self.sent.append(self.scene.say(text))
        self.calls_go_through(then)

    @precondition(lambda self: sum(len(steers_in(message.text)) for message in self.sent) < MAX_STEERS)
    @rule(then=st.integers(0, 4))
    def someone_steers(self, then):
        self.sent.append(self.scene.say(f"/steer steer-{len(self.sent)}"))
        self.calls_go_through(then)

    @precondition(lambda self: self.sent)
    @rule(which=choice)
    def a_message_comes_late_or_again(self, which):
        self.scene.tell(ev.Received(self.sent[which % len(self.sent)]))

    @rule(mode=st.sampled_from(["interrupt", "stop", "play"]))
    def band_signals(self, mode):
        self.was_disturbed |= mode == "interrupt"
        self.scene.tell(ev.Control(mode))

    def list_backlog(self):
        for message in self.unpushed:
            self.scene.tell(ev.Received(message))
        self.unpushed = []

    # The bridge

    @rule(steps=st.integers(1, 6))
    def calls_go_through(self, steps):
        for _ in range(steps):
            self.a_call_takes_effect(0, is_answered=True)
            self.a_call_returns(0)

    @rule(which=choice, is_answered=st.booleans())
    def a_call_takes_effect(self, which, is_answered):
        if in_flight := self.scene.in_flight:
            call = in_flight.pop(which % len(in_flight))
            result = self.perform(call)
            is_opencodes = not isinstance(call, fx.Claim | fx.Recall)
            self.results.append(unreachable(call) if is_opencodes and not is_answered else result)

    @rule(which=choice)
    def a_call_returns(self, which):
        if self.results:
            result = self.results.pop(which % len(self.results))
            if isinstance(result, ev.Claimed):
                self.list_backlog()
            self.scene.tell(result)

    @precondition(lambda self: self.scene.is_in_flight(fx.Claim))
    @rule(steps=st.integers(1, 3))
    def other_calls_overtake_a_claim(self, steps):
        claim = self.scene.take(fx.Claim)
        self.calls_go_through(steps)
        self.scene.in_flight.append(claim)

    @precondition(lambda self: self.scene.is_in_flight(fx.Claim))
    @rule()
    def a_claim_hits_a_bug(self):
        self.was_disturbed = True
        self.scene.tell(ev.Crashed(ev.Claimed(self.scene.take(fx.Claim).turn)))

    @rule(downtime=st.sampled_from([0, 5, 1000]))
    def the_bridge_crashes(self, downtime):
        self.results = []
        self.scene.restart(downtime)

    @rule(seconds=st.sampled_from([2, 11]))
    def the_bridge_keeps_working(self, seconds):
        for _ in range(4):
            self.calls_go_through(2)
            self.scene.wait(seconds)

    @rule(seconds=st.sampled_from([0.1, 2, 11, 400]))
    def time_passes(self, seconds):
        self.scene.wait(seconds)

    # OpenCode

    def perform(self, call):
        match call:
            case fx.Claim():
                return ev.Claimed(call.turn)
            case fx.Recall():
                return ev.Recalled(call.turn, (), None)
            case _ if not self.is_up:
                return unreachable(call)
            case jobs.Job():
                return ev.JobDone(self.do_job(call))
            case fx.Prepare():
                return ev.CallFailed(call.turn, SessionBusy("")) if self.running else self.scene.prepared(call)
            case fx.Send():
                self.run(call)
                return ev.Sent(call.turn)
        if call.steer:
            self.steer(call.steer, call.session.id)
        if call.abort and (running := self.running):
            running.progress, running.asks = Progress.INTERRUPTED, []
        if (run := self.runs.get(call.prompt_id)) is None:
            return ev.Observed(call.turn, Observation(Progress.LOST))
        run.asks = [ask for ask in run.asks if ask.id not in {answer.ask_id for answer in call.answers}]
        seen = Observation(run.progress, f"reply to {run.work}", run.error, tuple(run.asks), effective=Choices("a/b"))
        joined = (*run.earlier.intersection(call.steer_ids), *run.joined)
        seen = replace(seen, joined_prompt_ids=joined, next_prompt_id=next(self.steer_ids))
        return ev.Observed(call.turn, seen)

    def steer(self, prompt, session_id):
        if any(prompt.id in (prompt_id, *run.joined) for prompt_id, run in self.runs.items()):
            return
        if not self.running:
            self.begin_run(prompt, steers_in(prompt.text)[0], session_id)
        elif all(prompt.id != other.id for other in self.running.waiting):
            self.running.waiting.append(prompt)

    def begin_run(self, prompt, work, session_id):
        before = {prompt_id: run for prompt_id, run in self.runs.items() if run.session_id == session_id}
        stranded = [steer for run in before.values() for steer in run.waiting]
        self.hear(*stranded, prompt)
        earlier = {*before, *(steer.id for steer in stranded), *(id for run in before.values() for id in run.joined)}
        self.runs[prompt.id] = Run(work, session_id, earlier=earlier)

    def hear(self, *prompts):
        for prompt in prompts:
            for steer in steers_in(prompt.text):
                self.steers_heard[steer].add(prompt.id)

    def do_job(self, job):
        if isinstance(job, jobs.Undo | jobs.Redo | jobs.Compact):
            assert not self.running, "a session was changed under a running prompt"
        results = {jobs.ReadCatalog: Catalog({}, ()), jobs.ReadDiff: [], jobs.Undo: jobs.Undone()}
        return (results | {jobs.Compact: Usage()}).get(type(job))

    def run(self, send):
        prompt, session_id = send.prompt, send.session.id
        is_lost, self.loses_next_prompt = self.loses_next_prompt, False
        self.slow_send = send if is_lost else self.slow_send
        if is_lost or prompt.id in self.runs:
            return
        assert not self.running, "a prompt was sent into a busy session"
        if work := work_in(prompt.text):
            self.started.append((work, session_id))
            self.last_work[session_id] = work
        if not work and prompt.text.startswith("<message"):  # a steer has a turn of its own
            self.last_work[session_id] = steers_in(prompt.text)[0]
        elif not work and (steer := self.steer_that_began_a_run(session_id)):
            self.last_work[session_id] = steer
        assert session_id in self.last_work, "a session was told to carry on with nothing"
        self.begin_run(prompt, self.last_work[session_id], session_id)
        if (turn := self.scene.state.turn) and turn.number == send.turn:
            wanted = turn.request.body.removeprefix("/steer ")
            assert self.last_work[session_id] == wanted, "the model was told to carry on with other work"

    def steer_that_began_a_run(self, session_id):
        """The turn's own request, if so. The model has it, though the turn before may have been continued since."""
        turn = self.scene.state.turn
        began = {run.work for run in self.runs.values() if run.session_id == session_id}
        return next((steer for steer in steers_in(turn.request.text) if steer in began), None) if turn else None

    @precondition(lambda self: self.running)
    @rule(end=st.sampled_from(["reply", "reply", "error", "declined", "interrupted"]), hints=st.integers(0, 2))
    def the_run_ends(self, end, hints):
        run = self.running
        run.progress = {"declined": Progress.DECLINED, "interrupted": Progress.INTERRUPTED}.get(end, Progress.ENDED)
        run.error, run.asks = Problem(f"error in {run.work}") if end == "error" else None, []
        if end == "reply":  # after any other end, what waits is stranded
            for steer in run.waiting:
                self.steer(steer, run.session_id)
            if self.running:
                self.the_run_takes_a_step()
        for _ in range(hints):
            self.scene.tell(ev.Hint())

    @precondition(lambda self: self.running)
    @rule()
    def the_run_takes_a_step(self):
        run = self.running
        for steer in run.waiting:
            run.joined.append(steer.id)
            self.hear(steer)
        run.waiting = []

    @precondition(lambda self: self.running)
    @rule()
    def the_run_asks(self):
        self.running.asks.append(
            Permission(f"per_{len(self.scene.effects)}_{len(self.running.asks)}", "bash", ("x",), topic="command")
        )
        self.scene.tell(ev.Hint())

    @precondition(lambda self: self.runs)
    @rule(which=choice)
    def a_step_is_reported_late_or_again(self, which):
        prompt_id = list(self.runs)[which % len(self.runs)]
        self.scene.tell(ev.Progressed(prompt_id, Step(f"step of {prompt_id}", Usage(input_tokens=1))))

    @rule()
    def opencode_dies_or_returns(self):
        self.is_up = not self.is_up
        if self.running:
            self.the_run_ends("interrupted", hints=0)

    @rule()
    def opencode_will_lose_a_prompt(self):
        self.loses_next_prompt = True

    @precondition(lambda self: self.slow_send and self.is_up and not self.running)
    @rule()
    def a_prompt_that_seemed_lost_starts(self):
        turn = self.scene.state.turn
        if turn and turn.phase is Phase.RUNNING and turn.prompt.id == self.slow_send.prompt.id:
            self.run(self.slow_send)

    # The promise

    def times_held(self, work):
        (message,) = (message for message in self.sent if work_in(message.text) == work)
        ended = (effect for effect in self.scene.effects if isinstance(effect, fx.TurnEnded))
        return sum(effect.request_id == message.id and effect.outcome is Outcome.HELD for effect in ended)

    @invariant()
    def note_whose_steers_they_are(self):
        if turn := self.scene.state.turn:
            self.steers_of[turn.request.id].update(steers_in(" ".join(s.request.text for s in turn.steers)))

    def each_reply_answers_its_own_turn(self):
        """A steer that met the end of a broken run begins a new one, and that gives the turn's reply."""
        replied = [message_id for message_id, outcome in self.outcomes() if outcome is Outcome.REPLIED]
        replies = [text.removeprefix("reply to ") for text in self.scene.said if text.startswith("reply to ")]
        own_work = {message.id: message.text.split()[-1] for message in self.sent}
        for message_id, answered in zip(replied, replies, strict=True):
            assert answered in {own_work[message_id], *self.steers_of[message_id]}

    def outcomes(self):
        ended = (e for e in self.scene.effects if isinstance(e, fx.TurnEnded) and e.outcome is not Outcome.HELD)
        return [(effect.request_id, effect.outcome) for effect in ended]

    @invariant()
    def each_prompt_runs_once_and_in_order(self):
        """A request that Band stopped is given again only to a new session, which has not seen it."""
        numbers = [int(work.partition("-")[2]) for work, _ in self.started]
        assert numbers == sorted(numbers)
        assert len(set(self.started)) == len(self.started)
        for work, times in Counter(work for work, _ in self.started).items():
            assert times <= 1 + self.times_held(work)

    @invariant()
    def nothing_has_two_outcomes(self):
        assert max(Counter(message_id for message_id, _ in self.outcomes()).values(), default=1) == 1
        assert max(Counter(entry.id for entry in self.scene.history).values(), default=1) == 1
        replies = [text for text in self.scene.said if text.startswith("reply to work")]
        assert len(replies) == len(set(replies))

    @invariant()
    def no_step_is_counted_twice(self):
        assert self.scene.state.usage.input_tokens <= len(self.runs)

    def teardown(self):
        """Once the faults stop, everything is answered."""
        scene, self.is_up = self.scene, True
        self.list_backlog()
        scene.tell(ev.Control("play"))
        for _ in range(60 * len(self.sent)):
            if not scene.state.has_work:
                break
            if self.running:
                self.the_run_ends("reply", hints=0)
            self.calls_go_through(2)
            scene.wait(3)
        assert not scene.state.has_work, "stuck"
        self.each_prompt_runs_once_and_in_order()
        self.nothing_has_two_outcomes()
        self.each_reply_answers_its_own_turn()

        outcomes = dict(self.outcomes())
        assert len(scene.notes("error")) == list(outcomes.values()).count(Outcome.FAILED)
        # A held request starts afresh in a new session, and the old one may have read its steers too.
        was_started_afresh = "held" in scene.outcomes and any(m.text.endswith("/new") for m in self.sent)
        for message in self.sent:
            assert scene.settlements(message), f"{message.text} was never settled"
            for steer in steers_in(message.text):
                (entry,) = (entry for entry in scene.history if entry.id == message.id)
                assert self.steers_heard[steer] or entry.outcome in ("cancelled", "failed")
                assert len(self.steers_heard[steer]) <= 1 or was_started_afresh
            if work_in(message.text):
                assert self.was_disturbed or outcomes[message.id] in (Outcome.REPLIED, Outcome.FAILED)


TestPromise = Promise.TestCase
TestPromise.settings = settings(
    max_examples=200,
    stateful_step_count=60,
    derandomize=True,
    database=None,
    phases=[hypothesis.Phase.generate],  # shrinking outlasts the test's time limit, which hides the failure
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
