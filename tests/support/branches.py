"""A scene in a worktree room, where git's results are supplied by hand."""

from dataclasses import replace

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.requests import FromWebhook
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.model.worktrees import Folder, Removed, Reopened, Worktree
from tests.support.rules import Scene


class Branches(Scene):
    def __init__(self, **keys):
        super().__init__(**{"isolation": "worktree", "ship_command": "open"} | keys)
        self.done = []  # the kinds of git job that have succeeded

    def work(self, until=()):
        """Let everything succeed, and stop at a call or a job of these kinds, which is returned."""
        while self.in_flight:
            call = self.in_flight.pop(0)
            if isinstance(call, until) or isinstance(getattr(call, "job", None), until):
                return call
            self.tell(self._result_of(call))
            if not self.in_flight and self.state.turn:
                self.tell(ev.Hint())
        return None

    def _result_of(self, call):
        match call:
            case fx.Claim():
                return ev.Claimed(call.turn)
            case fx.Recall():
                return ev.Recalled(call.turn, (), None)
            case fx.Prepare():
                prepared = self.prepared(call)
                return replace(prepared, session=replace(prepared.session, directory=self.room.worktree.directory))
            case fx.Send():
                return ev.Sent(call.turn)
            case fx.Reconcile():
                return ev.Observed(call.turn, ev.Observation(Progress.ENDED, text="Done."))
        self.done.append(type(call.job))
        return ev.TurnJobDone(call.turn, call.job, self.gits_answer(call.job))

    def job(self, name="ci", **flags):
        self.tell(ev.Submitted(f"job{next(self._ids)}", FromWebhook(name, ""), "Fix it.", **flags))

    def branch_of_a_message(self):
        self.say("go on")
        self.work()
        return self.state.open_task.worktree.branch

    def gits_answer(self, job):
        return gits_answer(job)


def gits_answer(job):
    match job:
        case jobs.PlanWorktree():
            return Worktree(f"/trees/{job.number}", f"band/{job.number}", f"/trees/{job.number}")
        case jobs.ReopenWorktree():
            return Reopened(exists=True)
        case jobs.RemoveWorktree():
            return Removed(replace(job.worktree, folder=Folder.REMOVED))
        case jobs.Commit():
            return Shipment("origin", "main", "abc", 1)
        case jobs.Push():
            return replace(job.shipment, is_pushed=True)
        case jobs.RunShipCommand():
            return "https://forge.invalid/1"
    return getattr(job, "shipment", None)
