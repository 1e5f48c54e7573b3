from band_opencode.core.model.observations import Progress, Step
from band_opencode.core.model.usage import DAY_S, Ledger, Usage
from band_opencode.core.output.posts import Say
from tests.support.rules import NOON, OWNER, PEER, Scene


def step(id, cost, **how):
    return Step(id, Usage(cost_usd=cost), **how)


def spent():
    scene = Scene(budget=1)
    scene.start_turn()
    scene.finish(activity=(step("a", 1, is_final=True),))
    return scene


def test_the_turn_is_stopped_at_the_limit_counting_each_step_once_and_subagents_too():
    scene = Scene(budget=1)
    message = scene.start_turn()
    for _ in range(3):
        scene.observe(activity=(step("a", 0.5),))
    assert not scene.notes("error")
    scene.observe(activity=(step("b", 0.5, is_final=True, by_subagent=True),))
    assert scene.observe(Progress.INTERRUPTED).abort
    assert scene.settlements(message) == ["failed"]
    (error,) = scene.notes("error")
    assert "budget of $1.00 is spent. It resets at 00:00 UTC, in 12 h" in error


def test_an_answer_that_is_paid_for_is_delivered():
    scene = spent()
    assert (scene.said, scene.notes("error")) == (["Done."], [])


def test_spending_in_another_room_stops_this_one():
    scene = Scene(budget=1)
    scene.start_turn()
    scene.room.agent.ledger.add(Usage(cost_usd=1), scene.now)
    assert scene.observe().abort


def test_new_work_waits_with_one_notice_and_starts_by_itself_at_midnight():
    scene = spent()
    first, second = scene.say("more"), scene.say("and more")
    scene.restart()
    scene.wait(DAY_S / 2 - 1)
    assert (scene.state.turn, scene.queued_ids) == (None, [first.id, second.id])
    assert sum("is spent" in text for text in scene.said) == 1
    assert "over budget" in scene.reply_to("/status")
    scene.wait(2)
    assert scene.state.turn.request.id == first.id


def test_the_notice_goes_to_the_owner_once_and_wakes_no_agent():
    scene = spent()
    scene.state.told.clear()
    before = len(scene.said)
    for _ in range(3):
        scene.say("more", by=PEER)
    assert [(say.to, "is spent" in say.text) for say in scene.posted(Say)[before:]] == [((OWNER.id,), True)]


def test_a_clock_set_back_refunds_nothing():
    ledger = Ledger()
    ledger.add(Usage(cost_usd=1), NOON)
    ledger.add(Usage(cost_usd=1), NOON - DAY_S)
    assert [ledger.today(NOON + days * DAY_S).cost_usd for days in (-1, 0, 1)] == [2, 2, 0]
