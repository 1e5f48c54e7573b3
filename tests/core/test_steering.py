import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import Unreachable
from tests.support.rules import GUEST, OWNER, PEER, Scene


def steer(scene, text="use the left one", prompt_id="msg_steer", by=OWNER):
    """Returns the message, once its prompt is in the session."""
    message = scene.say(f"/steer {text}", by)
    scene.observe(next_prompt_id=prompt_id)
    sent = scene.observe().steer
    assert (sent.id, text in sent.text) == (prompt_id, True)
    return message


def endings(scene):
    return {entry.request: entry.outcome for entry in scene.history}


def test_it_shares_the_outcome_of_the_turn_that_it_joins_and_both_people_get_the_reply():
    scene = Scene()
    scene.start_turn(by=GUEST)
    message = steer(scene)
    assert scene.settlements(message) == []
    scene.finish("Left.", joined_prompt_ids=("msg_steer",))
    assert (scene.said_to(GUEST), scene.said_to(OWNER)[-1]) == (["Left."], "Left.")
    assert (scene.settlements(message), scene.state.has_work) == (["processed"], False)
    assert endings(scene) == {"do it": "replied", "use the left one": "replied"}


def test_it_is_for_the_requester_or_an_approver_who_may_prompt_and_is_ordinary_when_nothing_runs():
    scene = Scene(allowed_senders=("gus", "gus/peer"))
    scene.say("/steer begin", GUEST)
    assert "\nbegin\n" in scene.run_prompt().text
    assert "whoever started the turn" in scene.reply_to("/steer no", PEER)
    assert "don't take requests" in scene.reply_to("/steer no", OWNER)
    assert "Say what" in scene.reply_to("/steer", GUEST)
    assert scene.state.turn.steers == []


def test_before_the_first_prompt_it_goes_with_that_prompt():
    scene = Scene()
    scene.say("do it")
    scene.say("/steer carefully")
    assert "carefully" in scene.run_prompt().text
    assert scene.finish().steer is None
    assert endings(scene) == {"do it": "replied", "carefully": "replied"}


def test_it_waits_for_the_run_to_begin_but_not_for_the_routine_look():
    scene = Scene()
    scene.start_turn()
    scene.say("/steer soon")
    scene.observe(next_prompt_id=None)
    scene.wait(0.5)
    assert scene.take(fx.Reconcile).steer is None


def test_those_that_meet_the_turns_end_share_one_more_turn_and_are_not_sent_again():
    scene = Scene()
    scene.start_turn()
    waiting = scene.say("something else")
    steer(scene, "one", "msg_s1")
    steer(scene, "two", "msg_s2")
    scene.finish("First.")
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert scene.finish("Second.", joined_prompt_ids=("msg_s2",)).prompt_id == "msg_s1"
    assert (scene.said[-2:], scene.state.turn.request.id) == (["First.", "Second."], waiting.id)
    assert endings(scene) == {"do it": "replied", "one": "replied", "two": "replied"}


@pytest.mark.parametrize("end", [Progress.DECLINED, Progress.INTERRUPTED])
def test_one_that_is_stranded_follows_the_prompt_up_under_its_own_id(end):
    scene = Scene()
    scene.start_turn()
    steer(scene)
    while scene.state.turn.prompt.id != "msg_steer":
        scene.observe(end)
        scene.wait(2)
    while not scene.is_in_flight(fx.Prepare):
        scene.observe(Progress.LOST)
        scene.wait(2)
    prompt = scene.run_prompt()
    assert (prompt.id, prompt.text.count("use the left one")) == ("msg_steer", 1)
    scene.finish()
    assert endings(scene) == {"do it": "replied", "use the left one": "replied"}


def hold(scene, progress=Progress.INTERRUPTED):
    scene.tell(ev.Control("stop"))
    while scene.state.turn:
        scene.observe(progress)
        scene.wait(2)


@pytest.mark.parametrize("had_arrived", [True, False])
def test_it_waits_with_a_held_turn_and_the_session_says_whether_it_must_be_sent_again(had_arrived):
    scene = Scene()
    scene.start_turn()
    message = steer(scene)
    scene.restart()
    hold(scene)
    assert (scene.settlements(message), len(scene.queued_ids)) == ([], 2)
    scene.tell(ev.Control("play"))
    assert "the left one" not in scene.run_prompt().text
    asked = scene.observe(next_prompt_id="msg_other", joined_prompt_ids=("msg_steer",) * had_arrived)
    sent = scene.finish(joined_prompt_ids=("msg_steer",)).steer
    assert (asked.steer_ids, sent and sent.id) == (("msg_steer",), None if had_arrived else "msg_steer")
    assert endings(scene) == {"do it": "replied", "use the left one": "replied"}


def test_one_that_was_left_in_a_held_turns_session_is_given_to_a_new_session():
    scene = Scene()
    scene.start_turn()
    steer(scene)
    hold(scene)
    scene.say("/new")
    scene.tell(ev.Control("play"))
    prompt = scene.run_prompt()
    assert (prompt.id == "msg_steer", prompt.text.count("use the left one")) == (False, 1)


def test_its_own_turn_keeps_its_id_if_it_is_held_before_it_ran():
    scene = Scene()
    scene.start_turn()
    steer(scene)
    scene.finish()
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    hold(scene, Progress.LOST)
    scene.tell(ev.Control("play"))
    assert scene.observe().prompt_id == "msg_steer"


def test_it_is_not_heard_merely_because_the_prompt_that_carries_it_was_accepted():
    scene = Scene()
    scene.say("do it")
    message = scene.say("/steer carefully")
    scene.run_prompt()
    scene.observe(next_prompt_id=None)
    hold(scene, Progress.LOST)
    assert (scene.settlements(message), message.id in scene.queued_ids) == ([], True)


def test_a_stop_as_the_prompt_ends_still_aborts_the_run_that_a_steer_may_have_begun():
    scene = Scene()
    scene.start_turn()
    steer(scene)
    scene.tell(ev.Hint())
    scene.say("/stop")
    assert not scene.finish().abort  # this reading was already under way
    assert scene.finish().abort
    assert scene.outcomes == ["cancelled"]


def test_stop_cancels_it_too():
    scene = Scene()
    scene.start_turn()
    steer(scene)
    scene.say("/stop")
    scene.observe(Progress.INTERRUPTED)
    assert (endings(scene), scene.state.has_work) == ({"do it": "cancelled", "use the left one": "cancelled"}, False)


@pytest.mark.parametrize("fault", ["crash", "failed call"])
def test_it_is_sent_again_under_the_same_id_if_it_may_not_have_arrived(fault):
    scene = Scene()
    scene.start_turn()
    scene.say("/steer again")
    scene.observe(next_prompt_id="msg_steer")
    call = scene.take(fx.Reconcile)
    scene.restart() if fault == "crash" else scene.tell(ev.CallFailed(call.turn, Unreachable("Down.")))
    scene.observe(next_prompt_id="msg_other")
    assert scene.observe().steer.id == "msg_steer"


def test_an_answer_through_a_tool_does_not_swallow_the_answer_to_a_later_steer():
    scene = Scene()
    scene.start_turn()
    scene.tell(ev.ToolMessage(scene.state.turn.number, "room", "All done.", (OWNER.id,)))
    steer(scene)
    scene.finish("And that too.", joined_prompt_ids=("msg_steer",))
    assert scene.said[-1] == "And that too."


def test_the_queue_notice_offers_it_only_to_those_who_may_use_it():
    scene = Scene()
    scene.start_turn()
    scene.say("mine")
    scene.say("theirs", GUEST)
    scene.wait(11)
    assert ["/steer" in scene.said_to(person)[-1] for person in (OWNER, GUEST)] == [True, False]
