"""What readings of the forge lead to. Git's and the forge's answers are supplied by hand."""

from dataclasses import replace
from itertools import count

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.forge import following, issues, wording
from band_opencode.core.model.following import Publication, Reply
from band_opencode.core.model.forge import CiCheck, Feedback, Issue, PullRequest
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.requests import FromWebhook
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.model.usage import Usage
from band_opencode.core.model.worktrees import Folder, Kept, Removed, Reopened
from tests.support.branches import Branches
from tests.support.rules import OWNER

URL = "https://forge.invalid/team/project/pulls/7"
REVIEW = Feedback("review 1", "wendy", "review", "Rename it.")
ISSUE = Issue(3, "https://forge.invalid/team/project/issues/3", "A wish", "Text.", "oscar", "t", True, ("agent",))


class Followed(Branches):
    def __init__(self):
        super().__init__(ship_command=None)
        self.room.agent = replace(self.room.agent, has_forge=True)
        self._commits, self.replies = count(1), []
        self.has_unpushed_work, self.logs = False, jobs.FailingLogs("the log")

    def gits_answer(self, job):
        if isinstance(job, jobs.Commit):
            return Shipment("origin", "origin/main", commit := f"commit{next(self._commits)}.", 1, change_id=commit)
        if isinstance(job, jobs.ReopenWorktree):
            return Reopened(True, has_unpushed_work=job.looks_for_unpushed_work and self.has_unpushed_work)
        return self.logs if isinstance(job, jobs.ReadFailingLogs) else super().gits_answer(job)

    def ship(self):
        self.say("/task fix it")
        self.run()
        return self

    def run(self):
        """Everything succeeds, on the forge too."""
        while self.work() or self.state.forge_outbox:
            post = self.state.forge_outbox[0]
            self.replies += [post.text] if isinstance(post, Reply) else []
            self.tell(ev.PostedToForge(post, self.pull() if isinstance(post, Publication) else None))

    def pull(self, **changes):
        return replace(PullRequest(7, URL, "open", "", "", "main", self.state.tasks[0].head.commit, "t"), **changes)

    def read(self, checks="", base="", feedback=(), **changes):
        """`checks` is as in "test=failed lint=passed"."""
        own, theirs = (tuple(CiCheck(*each.split("=")) for each in text.split()) for text in (checks, base))
        self.tell(ev.PullRequestRead(URL, self.pull(**changes), own, theirs, feedback))

    @property
    def prompts(self):
        return [effect.prompt.text for effect in self.effects if isinstance(effect, fx.Send)]

    def times_told(self, words):
        return sum(words in text for text in self.said_to(OWNER))


@pytest.fixture
def scene():
    return Followed().ship()


def test_a_failure_goes_to_the_model_once_for_a_commit_across_restarts(scene):
    for _ in range(2):
        scene.read("test=failed lint=passed")
        scene.restart()
    failed = scene.pull().commit
    scene.run()
    scene.read("test=failed", commit=failed)  # the forge lags behind the push
    scene.run()
    _, fix = scene.prompts
    assert fix.index(wording.UNTRUSTED) < fix.index("Failed: test") < fix.index("the log")
    assert "lint" not in fix


def test_after_three_tries_a_person_is_told_once_and_green_gives_three_more(scene):
    for _ in range(6):
        scene.read("test=failed")
        scene.run()
    assert (len(scene.prompts), scene.times_told("after 3 tries")) == (4, 1)
    for _ in range(2):
        scene.read("test=passed")
    assert (len(scene.prompts), scene.times_told("CI is green")) == (4, 1)
    scene.read("test=failed", commit="a colleague's")
    scene.run()
    assert len(scene.prompts) == 5


def test_what_the_base_fails_too_starts_nothing_even_once_the_base_is_mended(scene):
    for base in ("test=pending", "test=failed", "test=failed", "test=passed"):
        scene.read("test=failed", base)
    assert (scene.state.turn, scene.times_told("so does its base")) == (None, 1)
    scene.read("test=failed lint=failed", "test=failed")
    assert scene.state.turn.request.origin.failing == ("lint",)


def test_a_failure_waits_for_the_other_checks_but_not_for_ever(scene):
    scene.read("test=failed slow=pending")
    assert scene.state.turn is None
    scene.wait(following.WAIT_FOR_OTHER_CHECKS_S)
    scene.read("test=failed slow=pending")
    assert scene.state.turn


def test_a_cancelled_check_is_neither_green_nor_awaited(scene):
    scene.read("test=passed other=cancelled")
    assert (scene.state.task.pull_request.state, scene.state.turn) == ("open", None)
    scene.read("test=failed other=cancelled", base="test=cancelled")
    assert scene.state.turn.request.origin.failing == ("test",)


def test_a_waiting_fix_is_dropped_when_its_commit_is_replaced(scene):
    scene.tell(ev.Control("stop"))
    scene.read("test=failed")
    scene.read("test=pending", commit="a colleague's")
    scene.tell(ev.Control("play"))
    assert (scene.state.turn, scene.history[-1].outcome, scene.state.tasks[0].fix_tries) == (None, "skipped", 0)


def test_a_conflict_is_caught_up_with_once_and_with_no_model(scene):
    for has_conflict in (True, None, True):
        scene.read("test=failed", has_conflict=has_conflict)
    scene.run()
    assert (len(scene.prompts), scene.done.count(jobs.Push)) == (1, 2)


@pytest.mark.parametrize("news", [{"checks": "test=failed"}, {"feedback": (REVIEW,)}, {"has_conflict": True}])
def test_a_follow_up_never_pushes_what_a_person_has_not_shipped(scene, news):
    scene.has_unpushed_work = True
    scene.read(**news)
    scene.run()
    assert (scene.done.count(jobs.Push), scene.times_told("not shipped")) == (1, 1)
    assert all("Nothing has been pushed" in text for text in scene.replies)


def test_a_conflict_waits_for_the_budget(scene):
    scene.room.agent = replace(scene.room.agent, daily_budget_usd=1)
    scene.room.spend(Usage(cost_usd=2))
    for _ in range(2):
        scene.read(has_conflict=True)
    assert (scene.state.turn, scene.times_told("is spent")) == (None, 1)
    scene.wait(86_400)
    scene.read(has_conflict=True)
    assert scene.state.turn.request.forge_event == "conflict"


def test_a_review_is_one_request_whose_answer_or_failure_is_posted(scene):
    for _ in range(2):
        scene.read(feedback=(REVIEW, replace(REVIEW, id="note 2", text="And this.")))
    scene.run()
    scene.read(feedback=(replace(REVIEW, id="review 3"),))
    reconcile = scene.work(until=fx.Reconcile)
    scene.tell(ev.Observed(reconcile.turn, ev.Observation(Progress.ENDED, error=Problem("an internal host's name"))))
    scene.run()
    assert scene.replies == ["Done.\n\nPushed commit2..", "I could not finish this. The Band room has the cause."]
    assert "Rename it." in scene.prompts[1].partition("And this.")[0]


def test_a_review_after_done_goes_back_to_its_task(scene):
    task = scene.state.open_task
    scene.say("/done")
    scene.tell(ev.JobDone(Removed(replace(scene.take(jobs.RemoveWorktree).worktree, folder=Folder.REMOVED))))
    scene.read(feedback=(REVIEW,), commit=task.head.commit)
    assert scene.state.task is task
    scene.run()
    assert scene.state.open_task is not task


def test_closing_stops_a_running_fix_and_reopening_is_followed(scene):
    scene.read("test=failed")
    scene.work(until=fx.Send)
    for _ in range(2):
        scene.read(state="closed")
    assert (scene.state.turn.outcome, scene.times_told("was closed")) == ("cancelled", 1)
    scene.read("test=passed")
    assert "(green)" in scene.reply_to("/tasks")


@pytest.mark.parametrize("news", [{"checks": "test=failed"}, {"feedback": (REVIEW,)}, {"has_conflict": True}])
def test_what_never_began_is_taken_up_once_after_a_reopening(scene, news):
    scene.tell(ev.Control("stop"))
    for reading in (news, {"state": "closed"}, news, news):
        scene.read(**reading)
    scene.tell(ev.Control("play"))
    scene.run()
    assert [entry.outcome for entry in scene.history] == ["replied", "skipped", "replied"]


def test_a_fix_that_green_made_needless_leaves_a_later_failure_its_own(scene):
    scene.tell(ev.Control("stop"))
    for checks in ("test=failed", "test=passed", "test=passed late=failed"):
        scene.read(checks)
    assert [request.origin.failing for request in scene.state.queue] == [("late",)]


def test_clearing_after_a_merge_waits_for_opencode_and_keeps_later_work(scene):
    scene.read(state="merged")
    scene.take(jobs.RemoveWorktree)
    scene.tell(ev.JobDone(Unreachable("down")))
    scene.wait(60)
    assert scene.take(jobs.RemoveWorktree).open_work == "refuse"
    scene.say("go on")
    assert scene.state.turn is None
    scene.tell(ev.JobDone(Kept("it has 1 uncommitted file")))
    assert scene.work(until=jobs.ReopenWorktree).job.finished_commit == "commit1."


@pytest.mark.parametrize("merged_commit", ["commit1.", "a colleague's"])
@pytest.mark.parametrize("seen", ["during the push", "during an outage", "afterwards"])
def test_a_push_that_missed_the_merge_keeps_its_worktree_and_the_reviewer_is_told(scene, merged_commit, seen):
    merged = {"state": "merged", "commit": merged_commit}
    scene.read(feedback=(REVIEW,))
    scene.in_flight.append(scene.work(until=jobs.Push))
    if seen == "during the push":
        scene.read(**merged)
    scene.work()
    if seen == "during an outage":
        scene.tell(ev.ForgeTrouble("It is down."))
        scene.read(**merged)
    scene.tell(ev.PostedToForge(scene.state.forge_outbox[0], scene.pull(**merged)))
    scene.read(**merged)
    scene.run()
    assert not any(isinstance(effect, jobs.RemoveWorktree) for effect in scene.effects)
    (reply,) = scene.replies
    assert reply.count("it is not merged") == 1
    scene.say("/ship")
    assert scene.work(until=jobs.ReopenWorktree).job.finished_commit == merged_commit


def test_a_merge_of_an_earlier_push_keeps_the_worktree(scene):
    scene.read(feedback=(REVIEW,))
    scene.run()
    scene.read(state="merged", commit="commit1.")
    assert (scene.room.in_flight.clearing, scene.state.task.pull_request.is_cleared_up) == (None, True)


def test_an_answer_links_the_new_pull_request_that_its_push_went_to(scene):
    scene.read(feedback=(REVIEW,))
    reopening = scene.work(until=jobs.ReopenWorktree)
    scene.tell(ev.TurnJobDone(reopening.turn, reopening.job, Reopened(True, next_branch="band/0.part2")))
    scene.work()
    scene.tell(ev.PostedToForge(scene.state.forge_outbox[0], scene.pull(number=8, url="https://forge.invalid/8")))
    scene.run()
    assert scene.replies == ["Done.\n\nPushed commit2.. It is in another pull request: https://forge.invalid/8"]


def test_a_refused_pull_request_fails_the_request():
    scene = Followed()
    scene.say("/task fix it")
    scene.work()
    scene.tell(ev.PostedToForge(scene.state.forge_outbox[0], refusal="The forge refused (422)."))
    assert (scene.outcomes, scene.times_told("could not open or update its pull request")) == (["failed"], 1)


def test_a_failure_that_comes_both_ways_is_one_try_and_a_replaced_commits_is_none(scene):
    def deliver(commit):
        scene.tell(ev.Submitted(f"hook {commit}", FromWebhook("ci", commit, "band/0"), "Mend it."))

    first = scene.pull().commit
    deliver(first)
    scene.read("test=failed")
    scene.run()
    deliver(first)
    scene.read("test=failed")
    deliver(scene.pull().commit)
    scene.run()
    assert [entry.outcome for entry in scene.history] == ["replied", "replied", "skipped", "skipped", "replied"]


@pytest.mark.parametrize(
    ("key", "is_fixed"), [("a" * 40, False), ("b" * 40, True), ("c" * 40, False), ("12345678901", True)]
)
def test_a_commit_in_a_webhooks_key_counts_for_more_than_those_in_its_payload(scene, key, is_fixed):
    old, new = "a" * 40, "b" * 40
    for commit in (old, new):
        scene.read(commit=commit)
    scene.tell(ev.Submitted("hook", FromWebhook("ci", f"{old} {new}", "band/0", key), "Mend it."))
    assert (bool(scene.state.turn), bool(scene.state.task.head.handled)) == (is_fixed, is_fixed)


def test_an_issue_that_is_labelled_again_runs_again_only_if_nothing_came_of_it():
    scene = Followed()
    for number in range(4):
        scene.tell(ev.IssueLabelled(f"label {number}", "remote", ISSUE, "wendy", is_by_a_writer=False))
        scene.run() if number else scene.tell(ev.IssueWithdrawn(ISSUE.url, "has lost its label"))
        scene.run()
    assert scene.outcomes == ["cancelled", "replied"]
    assert "A wish" not in scene.prompts[0].partition(wording.UNTRUSTED)[0]
    scene.tell(ev.IssueWithdrawn(ISSUE.url, "was closed"))
    scene.read("test=failed")
    assert scene.state.turn is None
    scene.tell(ev.IssueWithdrawn(ISSUE.url, None))
    scene.read("test=failed")
    assert scene.state.turn


@pytest.mark.parametrize(
    "hidden",
    [
        "<!-- HIDDEN -->",
        "<!--\nHIDDEN",
        "[x]: # (HIDDEN)",
        '[x]: #\n  "HIDDEN"',
        "![HIDDEN](a.png)",
        '[a](b "HIDDEN")',
        '<img alt="HIDDEN">',
        "<\u200b!-- HIDDEN -->",
        "\U000e0048",
    ],
)
def test_what_a_strangers_issue_hides_from_its_reader_is_left_out(hidden):
    issue = replace(ISSUE, body=f"Fix `a < b`.\n\n{hidden}")
    text = wording.of_an_issue(issue, is_by_a_writer=False)
    assert ("Fix `a < b`." in text, "HIDDEN" in text, text.isascii()) == (True, False, True)
    assert hidden in wording.of_an_issue(issue, is_by_a_writer=True)


@pytest.mark.parametrize(
    ("author", "kind", "text", "is_heard"),
    [
        ("wendy", "comment", "@Bot, please look.", True),
        ("wendy", "comment", "Ask @bot.", True),
        ("wendy", "comment", "Not for @bot-two, @bot/team or me@bot.example", False),
        ("wendy", "approval", "", False),
        ("wendy", "changes requested", "No.", True),
        ("bot", "review", "@bot", False),
        ("other-bot", "comment", wording.marked("@bot thanks", "key"), False),
    ],
)
def test_which_feedback_is_for_the_agent(author, kind, text, is_heard):
    assert wording.is_for_the_agent(Feedback("1", author, kind, text), "bot") is is_heard


def test_a_body_keeps_its_beginning_and_its_newest_part_within_the_limit():
    body = wording.body_with("Closes #3" + "x" * 70_000, "newest")
    assert (body[:9], body[-6:], len(body) < 65_536) == ("Closes #3", "newest", True)


def test_a_check_that_begins_late_gives_no_more_tries(scene):
    for _ in range(6):
        scene.read("lint=passed")
        scene.read("lint=passed test=failed")
        scene.run()
    assert (len(scene.prompts), scene.times_told("after 3 tries")) == (4, 1)


def test_a_webhook_leaves_what_the_base_fails_and_what_is_being_fixed(scene):
    scene.logs = jobs.FailingLogs("", is_as_on_the_base=True)
    for number in range(2):
        scene.tell(ev.Submitted(f"hook {number}", FromWebhook("ci", "", "band/0"), "Mend it."))
    scene.run()
    assert [entry.outcome for entry in scene.history] == ["replied", "skipped", "silent"]
    assert (len(scene.prompts), scene.state.task.fix_tries) == (1, 0)


def test_a_branch_that_a_person_has_reset_and_retargeted_is_followed(scene):
    first = scene.pull().commit
    scene.read("test=failed")
    scene.run()
    scene.wait(following.MAX_LAG_S)
    scene.read("test=passed", commit=first)
    scene.tell(ev.PullRequestRead(URL, scene.pull(base="next")))
    assert (scene.state.task.head.commit, scene.state.task.worktree.base) == (first, "origin/next")


def test_a_reviewer_who_answers_every_push_is_not_followed_for_ever(scene):
    for number in range(following.MAX_ROUNDS + 5):
        scene.read(feedback=(replace(REVIEW, id=f"review {number}"),))
        scene.run()
    assert (len(scene.replies), scene.times_told("rounds of feedback")) == (following.MAX_ROUNDS, 1)


def test_an_issue_that_is_withdrawn_during_an_outage_gets_no_pull_request():
    scene = Followed()
    scene.tell(ev.IssueLabelled("label", "remote", ISSUE, "wendy", is_by_a_writer=False))
    scene.work()
    scene.tell(ev.ForgeTrouble("It is down."))
    assert [origin.url for origin in issues.in_progress(scene.room)] == [ISSUE.url]
    scene.tell(ev.IssueWithdrawn(ISSUE.url, "was closed"))
    assert scene.state.forge_outbox == []
