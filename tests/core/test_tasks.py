"""Which task a request works in, and how its delivery ends. Git's results are supplied by hand."""

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs, tasks
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import Problem, ProgramCutOff, RemoteUnreachable, Unreachable
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.core.model.shipping import Shipment
from band_opencode.core.model.usage import Usage
from band_opencode.core.schedules import parsing
from band_opencode.core.turn.delivery import REMOTE_WAITS_S
from band_opencode.core.turn.worktrees import FOLDERS_KEPT
from tests.support.branches import Branches
from tests.support.rules import GUEST, OWNER, Scene

STEPS = (jobs.Commit, jobs.CatchUp, jobs.Search, jobs.RunCheck, jobs.Sign, jobs.Push, jobs.RunShipCommand)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "fault", ["restart", "stop and play", Unreachable("Down."), ProgramCutOff("Cut off.")], ids=str
)
def test_a_delivery_goes_on_after_a_fault_with_one_prompt_and_one_outcome(step, fault):
    scene = Branches()
    message = scene.say("/task fix it")
    call = scene.work(until=step)
    assert (scene.history, scene.settlements(message)) == ([], [])
    if fault == "restart":
        scene.restart()
    elif isinstance(fault, Problem):
        scene.tell(ev.CallFailed(call.turn, fault))
        scene.wait(2)
    else:
        scene.tell(ev.Control("stop"))
        scene.tell(ev.CallFailed(call.turn, Problem("Cancelled.")))
        assert scene.in_flight == []
        scene.tell(ev.Control("play"))
    assert scene.work(until=fx.Send) is None
    assert ([entry.outcome for entry in scene.history], scene.settlements(message)) == (["replied"], ["processed"])
    assert scene.said[-1].startswith("Pushed `band/0` to `origin`, with 1 commit since `main`.")


@pytest.mark.parametrize("step", STEPS)
def test_a_step_that_fails_is_the_requests_failure(step):
    scene = Branches()
    scene.job(ship=True)
    scene.tell(ev.CallFailed(scene.work(until=step).turn, Problem("Refused.")))
    (entry,) = scene.history
    assert (entry.outcome, entry.reason.startswith("Pushed")) == ("failed", step is jobs.RunShipCommand)
    assert scene.said_to(OWNER)[-1].endswith("Refused.")


def test_a_remote_that_never_answers_fails_the_request_in_the_end():
    scene = Branches()
    scene.job(ship=True)
    for wait_s in (*REMOTE_WAITS_S, 0):
        assert scene.outcomes == []
        scene.tell(ev.CallFailed(scene.work(until=jobs.Push).turn, RemoteUnreachable("No answer.")))
        scene.wait(wait_s + 0.01)
    assert scene.outcomes == ["failed"]


def test_a_steer_that_is_still_waiting_is_part_of_what_is_shipped():
    scene = Branches()
    scene.say("/task fix it")
    reconcile = scene.work(until=fx.Reconcile)
    scene.say("/steer and the tests")
    scene.tell(ev.Observed(reconcile.turn, ev.Observation(Progress.ENDED, text="Done.")))
    assert "and the tests" in scene.work(until=(fx.Send, jobs.Commit)).prompt.text


def test_ship_works_when_the_budget_is_spent():
    scene = Branches(budget=1)
    scene.branch_of_a_message()
    scene.room.spend(Usage(cost_usd=2))
    scene.say("/ship")
    scene.work()
    assert scene.done[-len(STEPS) :] == list(STEPS)


def test_a_removed_approvers_task_is_not_shipped():
    scene = Branches(approvers=("gus",))
    scene.say("/task fix it", GUEST)
    scene.work(until=jobs.Commit)
    scene.restart(approvers=())
    assert (scene.work(until=STEPS), scene.outcomes) == (None, ["cancelled"])


@pytest.mark.parametrize("flags", [{"fresh": True}, {"ship": True}], ids=str)
def test_a_job_never_shares_a_task_with_a_person(flags):
    scene = Branches()
    scene.job(**flags)
    scene.work()
    assert scene.branch_of_a_message() == "band/0"  # nobody had one open, so this asks about the job
    scene.job(**flags)
    scene.work(until=fx.Prepare)
    assert scene.room.worktree.branch == "band/1"
    scene.restart()
    scene.work()
    assert scene.branch_of_a_message() == "band/0"


def test_a_job_that_only_ships_keeps_its_branch_until_a_run_fails():
    scene, branches = Branches(), []
    for fails in (False, True, False):
        scene.job(ship=True)
        commit = scene.work(until=jobs.Commit)
        branches.append(commit.job.worktree.branch)
        scene.tell(
            ev.CallFailed(commit.turn, Problem("No."))
            if fails
            else ev.TurnJobDone(commit.turn, commit.job, Shipment("origin", "main", "abc", 0))
        )
    assert branches == ["band/0", "band/0", "band/1"]


def test_new_leaves_another_tasks_turn_alone():
    scene = Branches()
    scene.say("/task fix it")
    scene.in_flight.append(scene.work(until=fx.Reconcile))
    scene.say("/new --fresh")
    scene.work()
    assert (scene.outcomes, scene.branch_of_a_message()) == (["replied"], "band/1")


def test_many_runs_leave_few_folders_and_a_bounded_list(monkeypatch):
    monkeypatch.setattr(tasks, "MAX_TASKS", 20)
    scene = Branches()
    mine = scene.branch_of_a_message()
    for _ in range(30):
        scene.job(fresh=True)
        scene.work()
    on_disk = [task.worktree.branch for task in scene.state.tasks if task.worktree.is_on_disk]
    assert on_disk == [*(f"band/{30 - age}" for age in range(FOLDERS_KEPT)), mine]
    assert len(scene.state.tasks) == 21
    assert any("stays on the local branch `band/1`" in note for note in scene.notes("thought"))


@pytest.mark.parametrize("removed_by", ["command", "config"])
def test_a_removed_schedules_waiting_run_does_not_start(removed_by):
    scene = Scene()
    scene.tell(ev.SchedulesConfigured({"nightly": ScheduledWork("Update.", "0 2 * * *")}))
    scene.say("/schedule in 1s check")
    scene.start_turn()
    if removed_by == "command":
        scene.wait(2)
        assert scene.reply_to("/schedules remove 1") == "Removed schedule 1."
        scene.finish()
    else:
        scene.say("/schedules run nightly")
        scene.restart()
        scene.finish()  # before the room has heard of the new config
        scene.tell(ev.SchedulesConfigured({}))
    assert (scene.state.turn, scene.history[removed_by == "config"].reason) == (None, "Its schedule was removed.")


@pytest.mark.parametrize(
    "text",
    ["--fresh --ship daily 02:00 tidy up", "daily 02:00 —fresh --ship tidy up", "daily 02:00 tidy up --ship --fresh"],
)
def test_a_schedule_takes_its_options_at_either_end(text):
    assert parsing.parse(text) == parsing.Typed("tidy up", "0 2 * * *", fresh=True, ship=True)


def test_an_option_in_the_middle_of_a_prompt_is_text():
    assert parsing.parse("in 1h run make --fresh twice") == parsing.Typed("run make --fresh twice", delay_s=3600)


@pytest.mark.parametrize("command", ["/task fix it", "/schedule in 1h --ship fix it"])
def test_a_room_with_no_branch_refuses_work_that_is_to_be_shipped(command):
    assert "no branch of its own" in Scene().reply_to(command)


def test_a_job_that_only_ships_does_not_push_another_jobs_work():
    scene = Branches()
    for flags in ({"ship": True}, {"name": "plain"}):
        scene.job(**flags)
        scene.work()
    scene.job(ship=True)
    assert scene.work(until=jobs.Commit).job.worktree.branch == "band/1"


@pytest.mark.parametrize("command", ["/ship", "/undo", "/done discard"])
def test_after_another_tasks_failure_a_command_asks_which_task_is_meant(command):
    scene = Branches()
    scene.branch_of_a_message()
    scene.say("/task fix it")
    scene.tell(ev.CallFailed(scene.work(until=jobs.Push).turn, Problem("Refused.")))
    assert "first `/resume` it" in scene.said[-1]
    assert ("so I did nothing" in scene.reply_to(command), scene.in_flight) == (True, [])
    assert (scene.reply_to(command), bool(scene.in_flight)) == (None, True)


def test_done_does_not_strike_a_task_that_was_opened_after_it_was_sent():
    scene = Branches()
    scene.job(fresh=True)
    scene.work()
    scene.job(fresh=True, ship=True)
    push = scene.work(until=jobs.Push)
    scene.say("/done discard")
    scene.tell(ev.CallFailed(push.turn, Problem("Refused.")))
    assert ("so I did nothing" in scene.said[-1], scene.in_flight) == (True, [])


def test_work_that_was_cut_off_at_the_output_limit_is_not_shipped():
    scene = Branches()
    scene.job(ship=True)
    seen = ev.Observation(Progress.ENDED, text="Half", is_truncated=True)
    scene.tell(ev.Observed(scene.work(until=fx.Reconcile).turn, seen))
    assert (scene.outcomes, scene.in_flight) == (["failed"], [])


def test_ship_waits_for_earlier_messages_of_its_task():
    scene = Branches()
    scene.branch_of_a_message()
    messages = [scene.say(text) for text in ("/task one", "/task two", "fix the typo", "/ship")]
    scene.work()
    assert [entry.id for entry in scene.history[1:]] == [message.id for message in messages]


def test_a_waiting_task_keeps_the_project_that_it_was_given_in():
    scene = Branches(projects={"docs": "/srv/docs"})
    scene.branch_of_a_message()
    for text in ("/project docs", "/task one", "/task two", "/resume 1"):
        scene.say(text)
    scene.work()
    assert {task.title: task.project for task in scene.state.tasks} == {"go on": None, "one": "docs", "two": "docs"}
