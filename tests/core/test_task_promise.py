"""The promise in a room with tasks, under any order of events: each request has one outcome, and no room gets stuck.

Any call may return late, fail, or be lost in a restart.
"""

import random
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem, ProgramCutOff, RemoteUnreachable, SessionGone, Unreachable
from band_opencode.core.model.requests import FromWebhook
from band_opencode.core.model.shipping import Setback, Shipment
from band_opencode.core.model.worktrees import Folder, Kept, Removed, Reopened, Worktree
from band_opencode.core.state import Session
from tests.support.rules import Scene

WALKS, STEPS = 40, 200
WORK = ("go on", "/task fix it", "/task fix it", "/ship", "/steer the other file")
COMMANDS = ("/stop", "/new", "/new --fresh", "/resume 1", "/resume 3", "/done", "/done discard", "/queue clear")
OTHER_COMMANDS = ("/tasks", "/sessions", "/project other", "/project default", "/schedule in 5s --ship tidy up")
FAULTS = (Unreachable("Down."), ProgramCutOff("Cut off."), RemoteUnreachable("No answer."), Problem("No."))


class Walk(Scene):
    def __init__(self, seed):
        super().__init__(isolation="worktree", ship_command="open", projects={"other": "/other"})
        self.random, self.numbers = random.Random(seed), count(1)
        self.messages, self.work_ids = [], set()

    def step(self):
        moves = {self.answer: 30, self.fail: 2, self.ask: 4, self.command: 4, self.submit: 2, self.control: 1}
        moves |= {self.restart: 1, lambda: self.wait(self.random.choice((2, 11))): 5}
        self.random.choices(list(moves), list(moves.values()))[0]()

    def ask(self):
        self.messages.append(self.say(self.random.choice(WORK)))
        if self.messages[-1].id in (request.id for request in self.state.open_requests):
            self.work_ids.add(self.messages[-1].id)

    def command(self):
        self.messages.append(self.say(self.random.choice(COMMANDS + OTHER_COMMANDS)))

    def submit(self):
        fresh, ship = (self.random.random() < 0.5 for _ in range(2))
        self.work_ids.add(request_id := f"job{next(self.numbers)}")
        self.tell(ev.Submitted(request_id, FromWebhook(self.random.choice("ab"), ""), "Fix.", fresh=fresh, ship=ship))

    def control(self):
        self.tell(ev.Control("play" if self.state.is_stopped else self.random.choice(("stop", "interrupt"))))

    def fail(self):
        if calls := [call for call in self.in_flight if not isinstance(call, fx.Claim)]:
            self.in_flight.remove(call := self.random.choice(calls))
            problem = self.random.choice((*FAULTS, *[SessionGone("Gone.")] * isinstance(call, fx.Prepare)))
            self.tell(ev.JobDone(problem) if isinstance(call, jobs.Job) else ev.CallFailed(call.turn, problem))

    def answer(self):
        if self.in_flight:
            self.tell(self.result_of(self.in_flight.pop(self.random.randrange(len(self.in_flight)))))
        else:
            self.tell(ev.Hint())

    def result_of(self, call):
        match call:
            case fx.Claim():
                return ev.Claimed(call.turn)
            case fx.Recall():
                return ev.Recalled(call.turn, (), None)
            case fx.Prepare():
                worktree = self.room.worktree  # none if the turn has gone
                session = call.session or Session(f"ses_{next(self.numbers)}", worktree.directory if worktree else "")
                return ev.Prepared(call.turn, session, self.prompt_id(), call.choices)
            case fx.Send():
                return ev.Sent(call.turn)
            case fx.Reconcile():
                return ev.Observed(call.turn, self.observation(call))
            case fx.TurnJob():
                return ev.TurnJobDone(call.turn, call.job, self.gits_answer(call.job))
        return ev.JobDone(self.gits_answer(call))

    def prompt_id(self):
        return f"msg_{next(self.numbers):06}"

    def observation(self, call):
        done = Observation(Progress.ENDED, text="Done.")
        busy = Observation(Progress.BUSY, next_prompt_id=self.prompt_id())
        if call.steer and self.random.random() < 0.5:
            return replace(busy, joined_prompt_ids=(call.steer.id,))
        return done if call.abort else self.random.choice((done, done, busy, replace(done, error=Problem("Broke."))))

    def gits_answer(self, job):
        match job:
            case jobs.PlanWorktree():
                path = f"/trees/{job.number}"
                return job.unfinished or Worktree(path, f"band/{job.number}", path, job.policy.directory)
            case jobs.ReopenWorktree():
                return Reopened(exists=self.random.random() < 0.9)
            case jobs.RemoveWorktree() if self.random.random() < 0.2:
                return Kept("it is in use")
            case jobs.RemoveWorktree():
                return Removed(
                    replace(job.worktree, folder=Folder.DELETED if job.open_work == "discard" else Folder.REMOVED)
                )
            case jobs.Commit() | jobs.CatchUp() | jobs.Search() | jobs.RunCheck() if self.random.random() < 0.15:
                return Setback("check", "It is red.")
            case jobs.Commit():
                return Shipment("origin", "main", "abc", int(self.random.random() < 0.9))
            case jobs.Push():
                return replace(job.shipment, is_pushed=True)
            case jobs.RunShipCommand():
                return "https://forge.invalid/1"
        return getattr(job, "shipment", None)

    def tell(self, event):
        effects = super().tell(event)
        state = self.state
        for job in (effect.job for effect in effects if isinstance(effect, fx.TurnJob)):
            if isinstance(job, jobs.DeliveryJob):
                assert state.turn.request.ship and not state.turn.outcome and not state.is_muted
                assert job.worktree == state.task.worktree and job.worktree.is_ready
            if isinstance(job, jobs.RemoveWorktree):
                assert job.worktree not in (state.task.worktree, state.open_task.worktree)
        if any(isinstance(effect, fx.Send) for effect in effects):
            assert state.turn.session.directory == self.room.worktree.directory
        return effects

    def calm_down(self):
        self.tell(ev.Control("play"))
        for _ in range(100 * STEPS):
            if not self.state.has_work:
                return
            if self.in_flight:
                self.answer()
            else:
                self.wait(11)  # with no hint, so a wake-up that the room forgot to ask for shows


@pytest.mark.parametrize("seed", range(WALKS))
def test_each_request_ends_once(seed):
    walk = Walk(seed)
    for _ in range(STEPS):
        walk.step()
    walk.calm_down()
    assert not walk.state.has_work, "stuck"
    entries = Counter(entry.id for entry in walk.history)
    assert walk.work_ids <= set(entries) and set(entries.values()) <= {1}
    assert [message.text for message in walk.messages if len(walk.settlements(message)) != 1] == []
