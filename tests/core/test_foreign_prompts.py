"""Work in a room's session that the bridge did not start."""

from dataclasses import replace

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.observations import Progress, Step
from band_opencode.core.model.problems import Problem, SessionBusy
from band_opencode.core.model.usage import Usage
from band_opencode.core.output.posts import Settle
from tests.support.rules import GUEST, OWNER, Scene


def prompted(**policy):
    scene = Scene(**policy)
    scene.start_turn()
    scene.finish("Ours.")
    scene.effects.clear()
    scene.tell(ev.ForeignPrompt(scene.state.task.session.id, "msg_9", "tidy up"))
    return scene


def test_it_is_followed_once_and_its_answer_goes_to_the_owner():
    scene = prompted(allowed_senders=("olive",))
    again = ev.ForeignPrompt(scene.state.task.session.id, "msg_9", "tidy up")
    scene.restart()
    scene.tell(again)
    assert scene.finish("Theirs.", activity=(Step("step", Usage(cost_usd=2)),)).prompt_id == "msg_9"
    scene.tell(again)
    assert (scene.said_to(OWNER), scene.state.usage.cost_usd, scene.state.has_work) == (["Theirs."], 2, False)
    assert "tidy up" in scene.notes("thought")[0]
    assert not scene.posted(Settle)
    assert not any(isinstance(effect, fx.Claim | fx.Send) for effect in scene.effects)


def test_its_asks_reach_the_room():
    scene = prompted()
    ask = Permission("per_1", "bash", ("make",), detail="make", topic="command")
    scene.observe(asks=(ask,))
    assert "Request 1" in scene.reply_to("/approvals")
    scene.say("approve")
    assert [answer.decision for answer in scene.observe(asks=(ask,)).answers] == ["once"]


@pytest.mark.parametrize("end", ["/stop", "timeout", "budget", "band"])
def test_whatever_ends_a_turn_aborts_it(end):
    scene = prompted(budget=1, turn_timeout_s=5)
    scene.observe(activity=(Step("step", Usage(cost_usd=end == "budget")),))
    if end == "/stop":
        scene.say("/stop")
    elif end == "band":
        scene.tell(ev.Control("stop"))
    elif end == "timeout":
        scene.wait(6)
    assert scene.observe(Progress.INTERRUPTED).abort
    assert not scene.state.has_work


def test_its_failure_mentions_the_owner():
    scene = prompted()
    scene.finish("", error=Problem("The provider failed."))
    assert "The provider failed." in scene.said_to(OWNER)[0]


def test_it_is_never_continued_by_us():
    scene = prompted()
    for _ in range(2):
        scene.observe(Progress.INTERRUPTED)
        scene.wait(2)
    assert (scene.outcomes, scene.in_flight) == (["cancelled"], [])


def test_an_abort_in_opencode_stops_our_turn_tells_the_requester_and_ships_nothing():
    scene = Scene()
    message = scene.start_turn(by=GUEST)
    scene.state.turn.request = replace(scene.state.turn.request, ship=True)
    scene.confirm(Progress.INTERRUPTED, was_aborted=True)
    assert scene.history[-1].shipped.result == "not pushed"
    assert (scene.outcomes, scene.in_flight, scene.settlements(message)) == (["cancelled"], [], ["processed"])
    assert ["from inside OpenCode" in text for text in scene.said_to(GUEST)] == [True]


def test_what_seems_an_abort_for_a_moment_while_opencode_reloads_is_carried_on():
    scene = Scene()
    scene.start_turn()
    scene.observe(Progress.INTERRUPTED, was_aborted=True)
    scene.wait(2)
    scene.observe(Progress.INTERRUPTED)
    assert "interrupted by a restart" in scene.run_prompt().text


def test_a_request_that_found_the_session_busy_waits_behind_it_and_then_runs():
    scene = Scene()
    scene.start_turn()
    scene.finish()
    message = scene.say("mine", by=GUEST)
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, SessionBusy("")))
    scene.tell(ev.ForeignPrompt(scene.state.task.session.id, "msg_9", "tidy up"))
    assert (scene.state.turn.request.id, scene.queued_ids) == ("msg_9", [message.id])
    scene.finish("Theirs.")
    assert "mine" in scene.run_prompt().text
    scene.finish("Yours.")
    assert (scene.said_to(GUEST), scene.settlements(message)) == (["Yours."], ["processed"])
