"""What was decided earlier is dropped once its grounds are gone."""

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import jobs
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import Problem
from band_opencode.core.state import Action
from tests.support.rules import GUEST, Scene

ASKS = (Permission("per_1", "bash", ("rm -r build",), topic="command"),)


@pytest.mark.parametrize(("approvers", "is_sent"), [((), False), (("gus", "ada"), True)])
def test_an_unsent_approval_goes_out_only_if_its_approver_still_is_one(approvers, is_sent):
    scene = Scene(approvers=("gus",))
    scene.start_turn()
    scene.observe(asks=ASKS)
    scene.say("approve 1", by=GUEST)
    scene.restart(approvers=approvers)
    assert bool(scene.observe(asks=ASKS).answers) == is_sent
    assert bool(scene.state.turn.asks) != is_sent


def test_an_unsent_automatic_approval_does_not_outlive_auto_accept():
    scene = Scene(approval_mode="auto_accept")
    scene.start_turn()
    scene.observe(asks=ASKS)
    scene.restart(approval_mode="manual")
    assert scene.take(fx.Reconcile).answers == ()


def test_undo_after_a_refusal_spares_an_earlier_turn_that_did_work():
    scene, refusal = Scene(), Problem("Invalid request.", "400")
    scene.start_turn()
    scene.finish("", error=refusal)
    scene.start_turn("good work")
    scene.state.turn.actions.add(Action.WORKED)
    scene.say("/stop")
    scene.observe(Progress.INTERRUPTED)
    scene.say("more")
    refused = scene.run_prompt()
    scene.finish("", error=refusal)
    scene.say("/undo")
    assert scene.take(jobs.Undo).prompt_id == refused.id
