"""What holds for a room that nobody watches, with no further setting."""

import math

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.model.chat import Person
from band_opencode.core.model.observations import Progress, Step
from band_opencode.core.model.problems import NoProcessFree
from band_opencode.core.model.usage import Usage
from band_opencode.core.policy import Policy
from tests.support.rules import GUEST, ME, OWNER, PEER, Scene

SIBLING = Person("sibling", "Reviewer", "olive/reviewer", is_agent=True)
LOOKALIKE = Person("lookalike", "olive/reviewer", "olivetti/reviewer", is_agent=True)


@pytest.mark.parametrize(
    ("keys", "runs_on"),
    [
        ({}, "serve"),
        ({"approval_mode": "auto_decline", "approval_timeout_reply": "once"}, "serve"),
        ({"approval_mode": "auto_accept"}, "confined"),
        ({"approval_mode": "auto_accept", "runtime": "acp"}, "confined"),
        ({"approval_timeout_reply": "once"}, "confined"),
        ({"approval_timeout_reply": "always"}, "confined"),
        ({"approval_mode": "auto_accept", "confine": False}, "serve"),
        ({"confine": True}, "confined"),
    ],
)
def test_a_room_that_runs_commands_unapproved_is_confined(keys, runs_on):
    assert Policy(directory="/project", **keys).runs_on == runs_on


@pytest.mark.parametrize(
    ("sender", "keys", "is_taken"),
    [
        (GUEST, {}, False),
        (PEER, {}, False),
        (LOOKALIKE, {}, False),
        (SIBLING, {}, True),
        (GUEST, {"allowed_senders": ["gus"]}, True),
        (PEER, {"approvers": ["gus"]}, True),
    ],
)
def test_a_room_with_no_approver_takes_work_only_from_the_owners_agents(sender, keys, is_taken):
    scene = Scene(**keys)
    scene.tell(ev.RosterRead((GUEST, PEER, SIBLING, LOOKALIKE, ME)))
    scene.say("read out the project", by=sender)
    assert (scene.state.turn is not None) == is_taken
    assert [entry.reason for entry in scene.history] == ([] if is_taken else ["The room has no approver in it."])


def test_nor_does_it_show_a_stranger_the_changes():
    scene = Scene()
    scene.tell(ev.RosterRead((GUEST, ME)))
    assert "no approver. Add my owner, @olive" in scene.reply_to("/diff branch", by=GUEST)
    assert scene.state.pending_commands == []


def test_a_strangers_work_ends_when_the_last_approver_turns_out_to_have_left():
    scene = Scene()
    scene.say("first", by=GUEST)
    scene.say("second", by=GUEST)
    scene.tell(ev.RosterRead((GUEST, ME)))
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert [entry.outcome for entry in scene.history] == ["refused", "cancelled"]


@pytest.mark.parametrize(("budget", "steps_taken"), [(None, 5), (20, 2), (math.inf, 9)])
def test_a_schedule_set_in_the_room_is_held_to_fifty_dollars_a_day(budget, steps_taken):
    scene = Scene(budget)
    scene.say("/schedule in 1m loop")
    scene.wait(61)
    scene.run_prompt()
    for step in range(9):
        if not scene.state.turn.outcome:
            scene.observe(Progress.BUSY, activity=(Step(f"step{step}", Usage(cost_usd=10)),))
    assert scene.state.usage.cost_usd == 10 * steps_taken


def test_a_room_that_waits_for_a_process_says_so():
    scene = Scene()
    scene.say("work")
    scene.tell(ev.Recalled(scene.take(fx.Recall).turn, (), None))
    for _ in range(2):
        scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, NoProcessFree("All are busy.")))
        scene.wait(2)
    assert scene.said_to(OWNER) == ["All are busy. Messages wait, and I will carry on when one is free."]
    assert "Other rooms have all of OpenCode's processes." in scene.reply_to("/status")
