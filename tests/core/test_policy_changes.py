"""After a restart with another config, the policy in force is the one that counts."""

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.asks.grants import Grant
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import Unreachable
from tests.support.rules import GUEST, OWNER, Scene

MAKE = Permission("per_1", "bash", ("make",), ("make *",), "make", topic="command")


def test_a_removed_senders_requests_do_not_run():
    scene = Scene()
    running = scene.start_turn(by=GUEST)
    queued, kept = scene.say("more", by=GUEST), scene.say("mine")
    scene.restart(allowed_senders=("olive",))
    assert scene.observe(Progress.INTERRUPTED).abort
    assert [scene.settlements(running), scene.settlements(queued)] == [["processed"]] * 2
    assert (scene.state.turn.request.id, scene.queued_ids) == (kept.id, [])
    assert ["allowed_senders" in text for text in scene.said_to(GUEST)] == [True, True]


def test_a_removed_approvers_pending_command_does_not_run():
    scene = Scene(approvers=("gus",))
    scene.say("/model p/dear", by=GUEST)
    scene.restart(approvers=())
    refusal = "Only an approver (@olive) can change anything with `/model`."
    assert (scene.in_flight, scene.said_to(GUEST)) == ([], [refusal])


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({"narration": "quiet"}, ["owner's", "guest's", "unknown"]),
        ({"approvers": ("gus", "new")}, ["owner's", "guest's", "unknown"]),
        ({"approvers": ()}, ["owner's"]),
        ({"approval_timeout_reply": "reject"}, ["owner's", "guest's"]),
        ({"directory": "/elsewhere"}, []),
        ({"isolation": "worktree"}, []),
    ],
)
def test_a_grant_lasts_while_its_giver_may_approve_and_the_room_stays_in_its_directory(change, left):
    scene = Scene(approvers=("gus",), approval_timeout_reply="always")
    scene.state.grants = [
        Grant("bash", "owner's", OWNER, topic="command"),
        Grant("bash", "guest's", GUEST, topic="command"),
        Grant("bash", "unknown", topic="command"),
    ]
    scene.restart(**change)
    assert [grant.pattern for grant in scene.state.grants] == left
    assert len(scene.notes("thought")) == (len(left) < 3)


def test_a_running_auto_accept_prompt_is_stopped_and_carried_on_under_the_new_rules():
    scene = Scene(approval_mode="auto_accept")
    message = scene.start_turn()
    scene.restart(approval_mode="manual")
    scene.observe()
    assert scene.observe(Progress.INTERRUPTED).abort
    assert "Carry on" in scene.run_prompt().text
    scene.observe()
    scene.finish()
    assert (scene.outcomes, scene.settlements(message)) == (["held", "replied"], ["processed"])


@pytest.mark.parametrize(("mode", "decision"), [("auto_decline", "reject"), ("auto_accept", "once")])
def test_an_open_ask_is_decided_by_the_new_mode(mode, decision):
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(MAKE,))
    scene.restart(approval_mode=mode)
    assert [answer.decision for answer in scene.observe(asks=(MAKE,)).answers] == [decision]


def test_a_turn_does_not_go_on_in_a_directory_that_the_room_has_left():
    scene = Scene()
    scene.start_turn()
    scene.restart(directory="/elsewhere")
    scene.observe()
    assert (scene.observe(Progress.INTERRUPTED).abort, scene.outcomes) == (True, ["failed"])


def test_a_turn_whose_old_runtime_stays_away_fails_and_is_not_run_again():
    scene = Scene()
    scene.start_turn()
    scene.restart(runtime="acp")
    while scene.is_in_flight(fx.Reconcile) and scene.now < scene.state.turn.started_at + 60:
        scene.tell(ev.CallFailed(scene.take(fx.Reconcile).turn, Unreachable("Down.")))
        scene.wait(2)
    assert (scene.outcomes, scene.in_flight) == (["failed"], [])
    assert "`runtime` has changed" in scene.notes("error")[0]


def test_a_lost_prompt_is_not_sent_again_unconfined_once_its_room_is_confined():
    scene = Scene()
    scene.start_turn()
    scene.restart(confine=True)
    scene.confirm(Progress.LOST)
    assert not scene.is_in_flight(fx.Prepare)
    assert "the room is now confined" in scene.notes("error")[0]


def test_a_lost_prompt_that_is_sent_again_stays_with_its_runtime():
    scene = Scene()
    scene.start_turn()
    scene.restart(runtime="acp")
    scene.confirm(Progress.LOST)
    scene.run_prompt()
    assert scene.state.turn.sent_under.runtime == "serve"


def test_a_running_turn_ends_when_its_room_becomes_confined():
    scene = Scene(approval_mode="auto_accept", confine=False)
    message = scene.start_turn()
    scene.restart(approval_mode="auto_accept", confine=True)
    scene.observe()
    scene.observe(Progress.INTERRUPTED)
    assert (scene.outcomes, scene.settlements(message)) == (["failed"], ["failed"])
