"""The host's clock can be wrong, can jump, and need not agree with Band's."""

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.asks.types import Permission, Query, Question
from band_opencode.core.model.observations import Step
from band_opencode.core.model.usage import DAY_S, Usage
from tests.support.rules import Scene

MAKE = Permission("per_1", "bash", ("make",), topic="command")


def spend_the_budget(scene):
    scene.start_turn()
    scene.finish(activity=(Step(f"step at {scene.now}", Usage(cost_usd=1), is_final=True),))


def test_a_turn_with_the_clock_a_year_ahead_blocks_the_budget_only_until_midnight():
    scene = Scene(budget=1)
    scene.now += 365 * DAY_S
    spend_the_budget(scene)
    scene.effects.clear()
    scene.restart(-365 * DAY_S)
    assert any(isinstance(effect, fx.Spent) for effect in scene.effects)  # so the new date is stored
    scene.say("more")
    assert scene.state.turn is None
    scene.wait(DAY_S / 2)
    assert scene.state.turn


def test_work_held_for_the_budget_starts_after_a_jump_past_midnight():
    scene = Scene(budget=1)
    spend_the_budget(scene)
    scene.say("more")
    scene.now += DAY_S
    scene.tell(ev.ClockJumped(DAY_S))
    assert scene.state.turn


@pytest.mark.parametrize("band_ahead_s", [-30, 30])
def test_an_answer_counts_when_the_two_clocks_disagree(band_ahead_s):
    scene = Scene(question_wait_timeout_s=20)
    scene.band_ahead_s = band_ahead_s
    scene.start_turn()
    earlier = scene.message("something else")
    scene.wait(5)
    scene.observe(asks=(Question("que_1", (Query("Which?"),)),))
    scene.tell(ev.Received(earlier))
    scene.wait(1)
    assert scene.reply_to("the red one") == "Got it. That answers question 1."
    assert scene.queued_ids == [earlier.id]


@pytest.mark.parametrize(("by_s", "while_down"), [(-3600, False), (3600, False), (-3600, True)])
def test_an_ask_lasts_its_time_across_a_jump(by_s, while_down):
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(MAKE,))
    if while_down:
        scene.restart(by_s)
    else:
        scene.now += by_s
        scene.tell(ev.ClockJumped(by_s))
    scene.wait(290)
    assert scene.state.turn.asks
    scene.wait(20)
    assert "expired" in scene.said[-1]
