"""A person hears of trouble, and work waits while nothing can be posted."""

from dataclasses import replace

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.observations import Progress, Step
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.usage import DAY_S, Usage
from tests.support.rules import GUEST, ME, NOON, OWNER, PEER, Scene


def fail_for_an_agent(scene, text):
    scene.start_turn(by=PEER)
    scene.finish("", error=Problem(text))


def test_an_agents_failed_turn_mentions_the_owner_once_for_each_lasting_cause():
    scene = Scene()
    for text in ("No login, try 1.", "No login, try 2.", "No model.", "No login, try 3."):
        fail_for_an_agent(scene, text)
    assert [text.rpartition(". ")[2] for text in scene.said_to(OWNER)] == ["No login, try 1.", "No model."]
    scene.start_turn()
    scene.finish()
    fail_for_an_agent(scene, "No login, try 4.")
    assert ("try 4" in scene.said_to(OWNER)[-1], scene.said_to(PEER), len(scene.notes("error"))) == (True, [], 5)


def test_without_the_owner_another_person_is_told():
    scene = Scene(allowed_senders=("gus/peer",))
    scene.tell(ev.RosterRead((GUEST, PEER, ME)))
    fail_for_an_agent(scene, "No login.")
    assert len(scene.said_to(GUEST)) == 1


def test_a_budget_spent_in_an_agents_turn_mentions_the_owner_once():
    scene = Scene(budget=1)
    scene.start_turn(by=PEER)
    scene.say("more", by=PEER)
    scene.observe(activity=(Step("step", Usage(cost_usd=1)),))
    scene.observe(Progress.INTERRUPTED)
    assert ["is spent" in text for text in scene.said_to(OWNER)] == [True]


def test_an_outage_in_an_agents_turn_mentions_the_owner_once():
    scene = Scene()
    scene.start_turn(by=PEER)
    for _ in range(5):
        scene.wait(10)
        scene.tell(ev.CallFailed(scene.take(fx.Reconcile).turn, Unreachable("Down.")))
    assert [text[:5] for text in scene.said_to(OWNER)] == ["Down."]


@pytest.mark.parametrize(("away", "back"), [("full", "not_full"), ("removed", "added")])
@pytest.mark.parametrize("has_asked", [False, True])
def test_a_turn_is_held_while_nothing_can_be_posted_and_then_answered(away, back, has_asked):
    scene = Scene()
    message = scene.start_turn()
    scene.observe(asks=(Permission("per_1", "bash", ("make",), topic="command"),) if has_asked else ())
    scene.tell(ev.Control(away))
    assert scene.observe(Progress.INTERRUPTED).abort
    scene.tell(ev.Control(away))
    scene.restart(3600)
    assert (scene.state.turn, scene.in_flight, scene.state.has_work) == (None, [], away == "full")
    scene.tell(ev.Control(back))
    assert "Carry on" in scene.run_prompt().text
    scene.finish("Here it is.")
    assert (scene.said[-1], scene.outcomes, scene.settlements(message)[-1]) == (
        "Here it is.",
        ["held", "replied"],
        "processed",
    )


def test_a_first_start_does_not_act_on_stale_messages_and_says_so_once():
    scene = Scene(first_started_at=NOON)
    stale = [replace(scene.message(text), sent_at=NOON - 180 * DAY_S) for text in ("deploy now", "/new")]
    recent = replace(scene.message("hello"), sent_at=NOON - 600)
    for message in (*stale, recent):
        scene.tell(ev.Received(message))
    assert [scene.settlements(message) for message in stale] == [["failed"]] * 2
    assert ["180 days old" in text for text in scene.said_to(OWNER)] == [True]
    assert 'sent="10 min ago"' in scene.run_prompt().text


def test_a_message_sent_during_a_long_outage_still_runs_and_the_model_gets_its_age():
    scene = Scene(first_started_at=NOON)
    message = scene.message("deploy now")
    scene.restart(3 * DAY_S)
    scene.tell(ev.Received(message))
    assert 'sent="3 days ago"' in scene.run_prompt().text
