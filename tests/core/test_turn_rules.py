import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Progress, Retry, Step, ToolUse
from band_opencode.core.model.problems import Problem, ProgramCutOff, SessionBusy, SessionGone, Unreachable
from band_opencode.core.model.usage import Usage
from band_opencode.core.output.posts import Note
from band_opencode.core.turn import queue
from band_opencode.core.turn.outcomes import MISSING_REPLY
from band_opencode.core.turn.progress import MAX_IGNORED_ABORTS
from tests.support.rules import GUEST, OWNER, PEER, Scene

ASK = Permission("per_1", "bash", ("make",), topic="command")


def stay_busy(scene, seconds, **seen):
    for _ in range(seconds // 5):
        scene.observe(**seen)
        scene.wait(5)


@pytest.mark.parametrize(
    ("action", "text", "said", "errors"),
    [
        (None, "Done.", ["Done."], []),
        (None, " \u200b\n", [], [MISSING_REPLY]),
        (ev.ToolEffect(1, "declined"), "Done.", [], []),
        (ev.ToolEffect(1, "acted"), "", [], []),
        (ev.ToolEffect(1, "acted"), "Done.", ["Done."], []),
        (ev.ToolMessage(1, "room", "By tool.", ("owner",)), "Done.", ["By tool."], []),
        (ev.ToolMessage(1, "other", "Over there.", ("peer",)), "Done.", ["Over there.", "Done."], []),
        (ev.ToolEvent(1, "room", "thought", "Hm."), "", [], [MISSING_REPLY]),
        (ev.ToolEffect(7, "declined"), "Done.", ["Done."], []),
    ],
)
def test_judging_a_turn(action, text, said, errors):
    scene = Scene()
    message = scene.start_turn()
    if action:
        scene.tell(action)
    scene.finish(text)
    assert (scene.said, scene.notes("error")) == (said, errors)
    assert scene.settlements(message) == ["failed" if errors else "processed"]


def test_without_the_fallback_text_is_no_reply():
    scene = Scene(fallback_send_agent_text=False)
    scene.start_turn()
    scene.finish("Done.")
    assert (scene.said, scene.notes("error")) == ([], [MISSING_REPLY])


def test_a_turn_that_asked_is_settled_early_and_still_judged():
    scene = Scene()
    message = scene.start_turn()
    scene.observe(asks=(ASK,))
    assert scene.settlements(message) == ["processed"]
    scene.say("approve")
    scene.finish("")
    assert (scene.notes("error"), scene.settlements(message)) == ([MISSING_REPLY], ["processed"])


def test_a_lost_prompt_is_sent_again_under_its_id_and_then_given_up():
    scene = Scene()
    message = scene.say("hello")
    ids = set()
    for _ in range(5):
        ids.add(scene.run_prompt().id)
        scene.confirm(Progress.LOST)
    assert len(ids) == 1
    assert "never ran it" in scene.notes("error")[0]
    assert scene.settlements(message) == ["failed"]


def test_a_prompt_that_has_used_a_tool_is_not_sent_again_when_opencode_loses_it():
    scene = Scene()
    scene.start_turn("deploy")
    scene.observe(activity=(ToolUse("p", "c", "bash", {}, step_id="msg_step"),))
    scene.restart()
    scene.confirm(Progress.LOST)
    scene.confirm(Progress.LOST)  # as the abort's answer
    assert "lost its record" in scene.notes("error")[0]
    assert (scene.outcomes, scene.in_flight) == (["failed"], [])


def test_a_prompt_that_has_replied_through_a_tool_is_not_sent_again_when_opencode_loses_it():
    scene = Scene()
    scene.start_turn("run the tests")
    scene.tell(ev.ToolMessage(scene.state.turn.number, scene.room.id, "All green.", (OWNER.id,)))
    scene.restart()
    scene.confirm(Progress.LOST)
    scene.confirm(Progress.LOST)  # as the abort's answer
    assert (scene.said, scene.outcomes, scene.in_flight) == (["All green."], ["failed"], [])


@pytest.mark.parametrize(("cuts", "outcome"), [(1, "replied"), (2, "replied"), (3, "failed")])
def test_a_preparation_is_tried_three_times_if_opencode_dies_in_one_of_its_programs(cuts, outcome):
    scene = Scene()
    scene.say("hello")
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.tell(ev.Recalled(scene.take(fx.Recall).turn, (), None))
    for _ in range(cuts):
        scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, ProgramCutOff("I lost touch with OpenCode.")))
        scene.wait(2)
    if scene.in_flight:
        scene.run_prompt()
        scene.finish()
    assert scene.outcomes == [outcome]


def test_a_prompt_that_only_looked_lost_or_cut_is_left_alone():
    scene = Scene()
    scene.start_turn()
    for progress in (Progress.LOST, Progress.BUSY, Progress.INTERRUPTED, Progress.BUSY, Progress.INTERRUPTED):
        scene.observe(progress)
        scene.wait(2)
    scene.finish()
    assert scene.said == ["Done."]


def test_one_cut_is_continued_and_a_second_fails():
    scene = Scene()
    scene.start_turn("paint the fence")
    scene.confirm(Progress.INTERRUPTED)
    assert "paint the fence" not in scene.run_prompt().text
    scene.confirm(Progress.INTERRUPTED)
    assert len(scene.said) == 1
    assert "cut off twice" in scene.notes("error")[0]


def test_a_decline_that_ends_the_run_gets_one_more_prompt():
    scene = Scene()
    scene.start_turn()
    scene.observe(Progress.DECLINED)
    assert "declined" in scene.run_prompt().text
    scene.observe(Progress.DECLINED)
    assert scene.notes("error") == [MISSING_REPLY]


def test_only_compute_counts_towards_the_timeout():
    scene = Scene(turn_timeout_s=60, approval_wait_timeout_s=10_000)
    scene.start_turn()
    stay_busy(scene, 40)
    stay_busy(scene, 500, asks=(ASK,))
    scene.say("approve")
    scene.restart(downtime=500)
    scene.tell(ev.CallFailed(scene.take(fx.Reconcile).turn, Unreachable("Down.")))
    scene.wait(500)
    stay_busy(scene, 15)
    assert not scene.notes("error")
    stay_busy(scene, 5)
    scene.wait(1)
    (failure,) = [note for note in scene.posted(Note) if note.type == "error"]
    assert failure.metadata["failure"]["code"] == "timeout"
    assert scene.observe().abort


def test_the_next_turn_waits_until_an_abort_has_taken():
    scene = Scene()
    first = scene.start_turn()
    scene.say("next")
    scene.tell(ev.Control("interrupt"))
    assert scene.observe(Progress.BUSY).abort
    assert not scene.is_in_flight(fx.Prepare)
    scene.tell(ev.Progressed(scene.state.turn.prompt_ids[0], ToolUse("p", "c", "bash", {}, output="late")))
    assert scene.observe(Progress.ENDED, text="too late").abort
    assert (scene.said, scene.notes("tool_call"), scene.settlements(first)) == ([], [], ["processed"])
    assert "next" in scene.run_prompt().text


def test_a_stopped_turn_stays_outstanding_and_is_continued_on_play():
    scene = Scene()
    message = scene.start_turn("paint the fence")
    scene.tell(ev.Control("stop"))
    scene.observe(Progress.INTERRUPTED)
    scene.restart()
    assert (scene.settlements(message), scene.in_flight) == ([], [])
    scene.tell(ev.Control("play"))
    assert "paint the fence" not in scene.run_prompt().text
    scene.finish()
    assert (scene.said, scene.settlements(message)) == (["Done."], ["processed"])


def test_a_settlement_waits_for_a_claim_in_flight():
    scene = Scene()
    message = scene.say("hello")
    scene.tell(ev.Control("interrupt"))
    assert scene.settlements(message) == []
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert scene.settlements(message) == ["processed"]


def test_provider_retries_get_one_notice_and_a_ceiling():
    scene = Scene()
    scene.start_turn()
    for attempt in range(1, 7):
        scene.observe(retry=Retry(attempt, "overloaded", scene.now + 2))
    assert (["overloaded" in text for text in scene.said], scene.state.turn.outcome) == ([True, True], "held")


def test_an_outage_is_told_once_and_a_single_miss_not_at_all():
    scene = Scene()
    scene.start_turn()
    told = []
    for _ in range(4):
        scene.wait(10)
        scene.tell(ev.CallFailed(scene.take(fx.Reconcile).turn, Unreachable("Down.")))
        told.append(len(scene.said))
    assert told == [0, 1, 1, 1]


@pytest.mark.parametrize(("problem", "is_replaced"), [(SessionGone("Gone."), True), (Problem("Broken."), False)])
def test_only_a_typed_404_replaces_a_session(problem, is_replaced):
    scene = Scene()
    scene.start_turn()
    scene.finish()
    old = scene.state.task.session
    scene.say("again")
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, problem))
    assert (scene.state.task.session, scene.earlier_session_ids) == ((None, [old.id]) if is_replaced else (old, []))
    assert scene.is_in_flight(fx.Recall) == is_replaced


def test_a_confined_room_whose_session_is_out_of_reach_keeps_its_model_and_the_way_back():
    scene = Scene(confine=True)
    scene.start_turn()
    scene.finish(effective=Choices("theirs/large"))
    old = scene.state.task.session
    scene.say("again")
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, SessionGone("Gone.")))
    assert all(words in str(scene.said[-1]) for words in (old.id, "`/resume 1`", "`confine = false`"))
    assert (scene.earlier_session_ids, scene.run_prompt().choices.model) == ([old.id], "theirs/large")


def test_activity_that_is_seen_twice_counts_once():
    scene = Scene()
    scene.start_turn()
    activity = (ToolUse("p", "c", "bash", {}, output="hi"), Step("s", Usage(5, 2, cost_usd=0.5)))
    for item in activity:
        scene.tell(ev.Progressed(scene.state.turn.prompt_ids[0], item))
    scene.restart()
    scene.finish(activity=activity)
    assert (len(scene.notes("tool_call")), len(scene.notes("tool_result"))) == (1, 1)
    assert scene.notes("task")[-1] == "Token usage: input=5 output=2"


def test_those_who_wait_are_told_once_and_agents_are_not_woken():
    scene = Scene()
    scene.start_turn()
    for sender in (GUEST, GUEST, PEER):
        scene.say("me too", by=sender)
    stay_busy(scene, 5)
    assert scene.said == []
    stay_busy(scene, 60)
    assert ["number 1 in line" in text for text in scene.said] == [True]
    assert ["number 3 in line" in text for text in scene.notes("thought")] == [True]


def test_a_full_queue_and_an_oversized_message_are_refused():
    scene = Scene()
    scene.start_turn()
    messages = [scene.say("more") for _ in range(queue.MAX_QUEUED_REQUESTS + 3)]
    assert [scene.settlements(message) for message in messages[-4:]] == [[], ["failed"], ["failed"], ["failed"]]
    assert len(scene.notes("error")) == 1
    assert scene.settlements(scene.say("x" * 500_000)) == ["failed"]
    assert "200,000" in scene.notes("error")[-1]


@pytest.mark.parametrize(("sent_after_s", "decision"), [(100, "once"), (400, "reject"), (None, "reject")])
def test_after_downtime_an_answer_counts_if_it_was_sent_in_time(sent_after_s, decision):
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(ASK,))
    backlog = [scene.message("other work")]
    if sent_after_s:
        scene.now += sent_after_s
        backlog.append(scene.message("approve"))
    scene.restart(downtime=1000)
    for message in backlog:
        scene.tell(ev.Received(message))
    scene.wait(5)
    assert [answer.decision for answer in scene.state.turn.answers.values()] == [decision]


def test_a_tool_reply_that_band_refused_is_no_reply_and_may_be_sent_again():
    scene = Scene()
    scene.start_turn()
    for _ in range(2):
        scene.tell(sent := ev.ToolMessage(1, "room", "By tool.", ("owner",)))
        scene.tell(ev.ToolRefused(1, sent))
    scene.finish()
    assert scene.said == ["By tool.", "By tool.", "Done."]


def test_a_refused_claim_fails_its_message_with_bands_reason():
    scene = Scene()
    message = scene.say("hello")
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn, "refused", refusal="Band answered 422"))
    assert (scene.settlements(message), "422" in scene.notes("error")[0]) == (["failed"], True)


def test_a_stop_during_the_claim_settles_nothing():
    scene = Scene()
    message = scene.say("hello")
    scene.tell(ev.Control("stop"))
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn, "stopped"))
    assert (scene.settlements(message), scene.queued_ids) == ([], [message.id])


@pytest.mark.parametrize("event", [ev.CallFailed(1, SessionBusy("")), ev.Control("interrupt")])
def test_a_prompt_that_looked_lost_may_still_be_running(event):
    scene = Scene()
    scene.start_turn()
    scene.confirm(Progress.LOST)
    scene.tell(event)
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, SessionBusy("")))
    assert scene.observe().abort == isinstance(event, ev.Control)


def test_a_held_message_is_asked_in_full_in_a_new_session():
    scene = Scene()
    scene.start_turn("paint the fence")
    scene.tell(ev.Control("stop"))
    scene.observe(Progress.INTERRUPTED)
    scene.tell(ev.Control("play"))
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, SessionGone("Gone.")))
    assert "paint the fence" in scene.run_prompt().text


def test_an_abort_that_never_takes_does_not_hold_the_room_for_ever():
    scene = Scene()
    scene.start_turn()
    scene.say("/stop")
    for _ in range(MAX_IGNORED_ABORTS + 1):
        scene.observe(Progress.BUSY)
    assert scene.state.turn is None


def test_a_prompt_that_opencode_refuses_fails_with_that_cause():
    scene = Scene()
    scene.say("hello")
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.tell(ev.Recalled(scene.take(fx.Recall).turn, (), None))
    for _ in range(2):  # the second try leaves out any images
        scene.tell(scene.prepared(scene.take(fx.Prepare)))
        scene.tell(ev.CallFailed(scene.take(fx.Send).turn, Problem("OpenCode answered 413.", "413")))
    assert scene.notes("error") == ["OpenCode answered 413."]


def test_a_senders_second_message_is_told_to_wait_behind_their_first():
    scene = Scene()
    scene.start_turn()
    scene.say("one", by=GUEST)
    scene.say("two", by=GUEST)
    scene.finish()
    scene.run_prompt()
    stay_busy(scene, 20)
    assert "number 1 in line" in scene.said[-1]


def test_each_sender_hears_of_a_spent_budget_on_each_day():
    scene = Scene(budget=1)
    for day in range(2):
        scene.now += day * 86_400
        scene.room.agent.ledger.add(Usage(cost_usd=2), scene.now)
        for sender in (OWNER, GUEST, GUEST):
            scene.say("work", by=sender)
    assert ["budget" in text for text in scene.said] == [True] * 4
