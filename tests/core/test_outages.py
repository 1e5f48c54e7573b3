"""A provider's bad hour: other models, waiting, and what the operator sees of that and of other trouble."""

import pytest

from band_opencode.core import attention, jobs
from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Progress, Retry, ToolUse
from band_opencode.core.model.problems import Problem, ProviderDown, SessionBusy, UnknownChoice, Unreachable
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.core.turn import outages
from tests.support.branches import Branches
from tests.support.rules import GUEST, OWNER, PEER, Scene

DOWN = ProviderDown("The model's provider failed: overloaded.", "503")
NIGHTLY = ScheduledWork("Go.", "0 2 * * *", True, True)
UNTIL_THE_NIGHT_S = 14 * 3600 + 1


def fail(scene, error=DOWN, model="a/first"):
    for _ in range(2):  # the second follows the abort
        if scene.state.turn:
            scene.finish("", error=error, effective=Choices(model))


def seconds_to_the_next_try(scene):
    began_at = scene.now
    while scene.state.turn is None:
        assert scene.state.queue
        scene.wait(1)
    return round(scene.now - began_at)


def kinds(scene):
    return [each.kind for each in attention.needed_in(scene.room, scene.now)]


def test_fallbacks_take_over_the_session_in_order_and_later_turns_go_back():
    scene = Scene(fallback_models=("b/second", "c/third"))
    message = scene.start_turn("do the work")
    fail(scene)
    second = scene.run_prompt()
    fail(scene, model="b/second")
    third = scene.run_prompt()
    scene.finish(effective=Choices("c/third"))
    assert [prompt.choices.model for prompt in (second, third)] == ["b/second", "c/third"]
    assert ("Carry on" in third.text, "do the work" in third.text) == (True, False)
    assert (scene.settlements(message), [entry.model for entry in scene.history]) == (["processed"], ["c/third"])
    assert "That answer was by `c/third`." in scene.notes("thought")

    scene.restart()
    models = []
    for _ in range(2):
        scene.say("more")
        models.append(scene.run_prompt().choices.model)
        scene.finish(effective=Choices("a/first"))
    assert models == ["a/first", None]
    assert len({effect.session.id for effect in scene.effects if isinstance(effect, fx.Send)}) == 1


def test_a_model_that_a_person_picked_is_not_replaced_and_picking_another_ends_the_wait():
    scene = Scene(fallback_models=("b/second",))
    scene.state.chosen["model"] = "a/first"
    scene.start_turn()
    fail(scene)
    assert scene.state.turn is None
    scene.say("/model c/third")
    scene.take(jobs.Choose)
    scene.tell(ev.JobDone(None))
    assert scene.run_prompt().choices.model == "c/third"


def test_it_waits_longer_each_time_across_restarts_tells_once_and_fails_after_hours():
    scene, waits = Scene(), []
    message, began_at = scene.start_turn(), scene.now
    fail(scene)
    while not scene.history:
        scene.restart()
        waits.append(seconds_to_the_next_try(scene))
        scene.run_prompt()
        fail(scene)
    assert waits[:6] == [60, 120, 300, 600, 900, 900]
    assert 5.5 * 3600 < scene.now - began_at <= outages.GIVE_UP_AFTER_S
    assert (["given up" in text for text in scene.said], scene.settlements(message)) == ([False, True], ["failed"])
    assert "give up" in scene.history[0].reason


@pytest.mark.parametrize(("reset_s", "outcome"), [(5 * 3600, "held"), (24 * 3600, "failed")])
def test_a_stated_reset_is_honoured_unless_it_is_too_far_off(reset_s, outcome):
    scene = Scene()
    scene.start_turn()
    scene.observe(retry=Retry(1, "quota", scene.now + reset_s))
    assert scene.observe(Progress.INTERRUPTED).abort
    assert scene.outcomes == [outcome]
    if outcome == "held":
        assert seconds_to_the_next_try(scene) == reset_s


@pytest.mark.parametrize("error", [Problem("Refused login.", "401"), Problem("Invalid.", "400")])
def test_a_bad_key_or_a_refused_history_fails_at_once(error):
    scene = Scene(fallback_models=("b/second",))
    scene.start_turn()
    fail(scene, error)
    assert scene.outcomes == ["failed"]


@pytest.mark.parametrize(("fallbacks", "outcome"), [((), "failed"), (("b/second",), "held")])
def test_no_credit_is_a_case_for_a_fallback_and_not_for_waiting(fallbacks, outcome):
    scene = Scene(fallback_models=fallbacks)
    scene.start_turn()
    fail(scene, ProviderDown("No credit.", "402", waiting_helps=False))
    assert scene.outcomes == [outcome]


def test_a_fallback_that_does_not_exist_is_named_once_and_left_out():
    scene = Scene(fallback_models=("b/misspelt",))
    scene.start_turn()
    fail(scene)
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, UnknownChoice("model", "b/misspelt", ())))
    for _ in range(2):
        seconds_to_the_next_try(scene)
        prompt = scene.run_prompt()
        assert (prompt.choices.model, "Carry on" in prompt.text) == ("a/first", True)
        fail(scene)
    assert sum("cannot use `b/misspelt`" in text for text in scene.said) == 1


@pytest.mark.parametrize("ending", ["/stop", "/new", ev.Control("interrupt")])
def test_later_work_waits_behind_it_until_it_is_stopped(ending):
    scene = Scene()
    waiting = scene.start_turn()
    fail(scene)
    assert "overloaded" in scene.reply_to("me too", by=GUEST)
    assert "Only an approver" in scene.reply_to("/stop", by=GUEST)
    assert "next try is in 60 s" in scene.reply_to("/status")
    assert kinds(scene) == ["waiting_request"] * 2
    scene.say(ending, by=OWNER) if isinstance(ending, str) else scene.tell(ending)
    assert "me too" in scene.run_prompt().text
    assert (scene.settlements(waiting), scene.history[0].outcome) == (["processed"], "cancelled")


def test_paused_and_overdue_schedules_and_failed_tasks_need_attention():
    scene = Branches()
    scene.tell(ev.SchedulesConfigured({"often": ScheduledWork("Go.", "*/10 * * * *", False, False)}))
    assert kinds(scene) == []
    scene.tell(ev.Control("stop"))
    scene.wait(2 * attention.OVERDUE_AFTER_S)
    assert kinds(scene) == ["overdue_schedule", "waiting_request"]
    scene.tell(ev.Control("play"))
    for _ in range(5):
        reconcile = scene.work(until=fx.Reconcile)
        scene.tell(ev.Observed(reconcile.turn, ev.Observation(Progress.ENDED, error=Problem("No."))))
        scene.wait(600)
    assert kinds(scene) == ["paused_schedule", "task_needs_a_person"]


def test_saying_on_it_is_no_answer_and_the_wait_can_be_steered_but_not_undone():
    scene = Scene()
    message = scene.start_turn()
    scene.tell(ev.ToolMessage(scene.state.turn.number, "room", "On it.", (OWNER.id,)))
    fail(scene)
    assert "`/stop` it first" in scene.reply_to("/undo")
    steer = scene.say("/steer leave the schema")
    seconds_to_the_next_try(scene)
    assert "leave the schema" in scene.run_prompt().text
    scene.finish()
    assert (scene.settlements(message), scene.settlements(steer), scene.outcomes) == (
        ["processed"],
        ["processed"],
        ["held", "replied"],
    )


def test_a_fallback_backs_off_too_and_downtime_is_not_counted_as_trying():
    scene, waits = Scene(fallback_models=("b/second",)), []
    scene.start_turn()
    fail(scene, ProviderDown("No credit.", "402", waiting_helps=False))
    for downtime in (0, 0, 8 * 3600, 0):
        scene.run_prompt()
        fail(scene, model="b/second")
        scene.restart(downtime)
        waits.append(seconds_to_the_next_try(scene))
    assert waits == [60, 120, 0, 600]
    scene.run_prompt()
    fail(scene, model="b/second")
    scene.restart(fallback_models=())
    assert scene.run_prompt().choices.model == "a/first"


def test_a_resumed_session_goes_back_from_its_fallback():
    scene = Scene(fallback_models=("b/second",))
    scene.start_turn()
    fail(scene)
    scene.run_prompt()
    scene.finish(effective=Choices("b/second"))
    for text in ("/new", "/resume 1", "more"):
        scene.say(text)
    assert scene.run_prompt().choices.model == "a/first"


def test_a_reply_that_was_sent_before_the_outage_counts():
    scene = Scene()
    message = scene.start_turn()
    scene.tell(ev.ToolMessage(scene.state.turn.number, "room", "Fixed.", (OWNER.id,)))
    fail(scene)
    seconds_to_the_next_try(scene)
    scene.run_prompt()
    scene.finish("")
    assert (scene.settlements(message), scene.outcomes) == (["processed"], ["held", "replied"])


@pytest.mark.parametrize("how", ["/stop", "/new", "interrupt"])
def test_it_can_be_stopped_while_opencode_is_still_ending_the_try(how):
    scene = Scene()
    scene.start_turn()
    scene.observe(retry=Retry(1, "quota", scene.now + 3600))
    scene.tell(ev.Control(how)) if how == "interrupt" else scene.say(how)
    for _ in range(2):
        if scene.state.turn:
            scene.observe(Progress.INTERRUPTED)
            scene.wait(5)
    assert (scene.outcomes, scene.queued_ids) == (["cancelled"], [])


def test_work_between_outages_adds_up_to_the_turns_time_limit():
    scene = Scene(turn_timeout_s=100)

    def work_for_a_minute():
        for _ in range(6):
            scene.wait(10)
            if not scene.state.turn.outcome:
                scene.observe(activity=(ToolUse("part", "call", "read", {}, False, "text", False, "other", "step"),))

    scene.start_turn()
    work_for_a_minute()
    fail(scene)
    seconds_to_the_next_try(scene)
    scene.run_prompt()
    work_for_a_minute()
    assert "`turn_timeout_s`" in scene.state.turn.error


def test_a_persons_request_backs_off_behind_an_agents_that_is_paused():
    scene, waits = Scene(), []
    scene.start_turn(by=PEER)
    fail(scene)
    scene.say("mine")
    scene.state.is_paused = True
    for _ in range(3):
        waits.append(seconds_to_the_next_try(scene))
        scene.run_prompt()
        fail(scene)
    assert waits == [60, 60, 120]


def test_work_begun_in_opencode_has_no_fallback_so_opencode_may_go_on_retrying():
    scene = Scene(fallback_models=("b/second",))
    scene.start_turn()
    scene.finish()
    scene.tell(ev.ForeignPrompt(scene.state.task.session.id, "msg_999999", "typed there"))
    scene.observe(retry=Retry(3, "overloaded", scene.now + 8), effective=Choices("a/first"))
    assert scene.state.turn.outcome is None


@pytest.mark.parametrize("while_down", [False, True])
def test_setting_the_clock_back_keeps_the_waits_length(while_down):
    scene = Scene()
    scene.start_turn()
    fail(scene)
    scene.now -= 86_400
    scene.restart() if while_down else scene.tell(ev.ClockJumped(-86_400))
    assert seconds_to_the_next_try(scene) == 60


def test_a_waiting_request_needs_attention_during_its_tries_too():
    scene = Scene()
    scene.start_turn()
    fail(scene)
    seconds_to_the_next_try(scene)
    scene.run_prompt()
    assert kinds(scene) == ["waiting_request"]
    scene.finish()
    assert kinds(scene) == []


@pytest.mark.parametrize("problem", [Unreachable("OpenCode is down."), SessionBusy("Busy.")])
def test_a_run_that_cannot_reach_its_session_needs_attention(problem):
    scene = Scene()
    scene.tell(ev.SchedulesConfigured({"nightly": ScheduledWork("Go.", "0 2 * * *", False, False)}))
    scene.wait(UNTIL_THE_NIGHT_S)
    for _ in range(20):
        while scene.in_flight:
            call = scene.in_flight.pop(0)
            scene.tell(ev.Claimed(call.turn) if isinstance(call, fx.Claim) else ev.CallFailed(call.turn, problem))
        scene.wait(600)
    assert kinds(scene) == ["overdue_schedule", "waiting_request"]


def test_a_failed_night_needs_no_attention_after_a_good_one():
    scene, seen = Branches(), []
    scene.tell(ev.SchedulesConfigured({"nightly": NIGHTLY}))
    scene.wait(UNTIL_THE_NIGHT_S)
    reconcile = scene.work(until=fx.Reconcile)
    scene.tell(ev.Observed(reconcile.turn, ev.Observation(Progress.ENDED, error=Problem("No."))))
    seen.append(kinds(scene))
    scene.wait(86_400)
    scene.work()
    assert [*seen, kinds(scene)] == [["task_needs_a_person"], []]


def test_the_wait_ends_even_if_the_fallback_had_worked_for_long():
    scene = Scene(fallback_models=("b/second",))
    scene.start_turn()
    fail(scene)
    model = scene.run_prompt().choices.model
    scene.wait(1800)
    scene.observe(activity=(ToolUse("part", "call", "read", {}, False, "text", False, "other", "step"),))
    began_at = scene.now
    while not scene.history:
        assert scene.now - began_at <= outages.GIVE_UP_AFTER_S
        scene.finish("", error=DOWN, effective=Choices(model))
        scene.finish("", error=DOWN, effective=Choices(model))
        if not scene.history:
            seconds_to_the_next_try(scene)
            model = scene.run_prompt().choices.model
    assert scene.now - began_at > outages.GIVE_UP_AFTER_S - outages.WAITS_S[-1]
