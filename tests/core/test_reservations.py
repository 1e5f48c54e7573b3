from dataclasses import replace

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.model.observations import Progress, ToolUse
from band_opencode.core.state import Reason
from tests.support.rules import Scene


def waiting_for_its_claim():
    """A scene whose turn is prepared, with the prompt's id that it has put on disk."""
    scene = Scene()
    scene.say("hello")
    scene.tell(ev.Recalled(scene.take(fx.Recall).turn, (), None))
    scene.tell(prepared := scene.prepared(scene.take(fx.Prepare)))
    scene.tell(ev.Flushed(scene.take(fx.Flush).turn))
    return scene, prepared.prompt_id


def test_the_prompt_waits_for_the_claim_while_its_preparation_and_its_flush_do_not():
    scene, prompt_id = waiting_for_its_claim()
    assert not scene.is_in_flight(fx.Send)
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    send = scene.take(fx.Send)
    assert send.prompt.id == prompt_id == scene.state.turn.prompt_ids[0]
    assert not fx.must_wait_for_the_disk(send)


def test_a_prompt_that_carries_a_steer_waits_for_the_disk_again():
    scene, _ = waiting_for_its_claim()
    scene.say("/steer use tabs")
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    send = scene.take(fx.Send)
    assert "use tabs" in send.prompt.text
    assert fx.must_wait_for_the_disk(send)


def test_a_preparation_that_waited_long_for_its_claim_is_made_again():
    scene, _ = waiting_for_its_claim()
    scene.wait(60)
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert [type(effect) for effect in scene.in_flight] == [fx.Prepare]
    scene.tell(scene.prepared(scene.take(fx.Prepare)))
    assert fx.must_wait_for_the_disk(scene.take(fx.Send))


@pytest.mark.parametrize("was_sent", [True, False])
def test_after_a_restart_a_reserved_prompt_is_sent_only_if_opencode_lacks_it(was_sent):
    scene, prompt_id = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert [(type(call), call.prompt_id) for call in scene.in_flight] == [(fx.Reconcile, prompt_id)]
    if not was_sent:
        scene.confirm(Progress.LOST)
        prompt = scene.run_prompt()
        assert (prompt.id, "hello" in prompt.text) == (prompt_id, True)  # OpenCode may hold it, and not have run it
    scene.finish("Done.")
    assert (scene.said, scene.outcomes) == (["Done."], ["replied"])


def test_a_reserved_prompt_that_ran_keeps_its_reply_if_band_refuses_a_second_claim():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn, "refused", refusal="Band answered 409"))
    scene.finish("Done.")
    assert (scene.said, scene.outcomes) == (["Done."], ["replied"])


def test_a_reserved_prompt_that_opencode_lacks_is_not_sent_if_band_refuses_the_claim():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn, "refused", refusal="Band answered 409"))
    scene.confirm(Progress.LOST)
    scene.confirm(Progress.LOST)  # as the abort's answer
    assert "Band answered 409" in scene.notes("error")[0]
    assert (scene.outcomes, scene.in_flight) == (["failed"], [])
    scene.start_turn("the next")
    scene.finish()
    assert scene.outcomes == ["failed", "replied"]


def test_a_prompt_that_an_earlier_process_reserved_waits_for_the_disk():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.confirm(Progress.LOST)
    scene.tell(scene.prepared(scene.take(fx.Prepare)))
    assert fx.must_wait_for_the_disk(scene.take(fx.Send))


def test_waiting_for_the_claim_of_a_prompt_that_never_ran_takes_none_of_the_turns_time():
    scene, prompt_id = waiting_for_its_claim()
    scene.restart(turn_timeout_s=60)
    for _ in range(100):
        scene.confirm(Progress.LOST)
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.observe(Progress.LOST)
    assert scene.run_prompt().id == prompt_id


def test_a_reserved_prompt_that_has_used_a_tool_is_not_prepared_afresh():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.observe(activity=(ToolUse("p", "c", "bash", {}, step_id="msg_step"),))
    scene.restart(approvers=("someone",))
    scene.confirm(Progress.LOST)
    assert "lost its record" in scene.notes("error")[0]


def test_a_reserved_prompt_that_was_interrupted_is_carried_on_before_an_older_message():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Received(older := replace(scene.message("its push was missed"), sent_at=scene.now - 5)))
    scene.confirm(Progress.INTERRUPTED)
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert (scene.state.turn.prompt.reason, scene.queued_ids) == (Reason.AFTER_INTERRUPTION, [older.id])


def test_a_reserved_prompt_that_opencode_lacks_still_waits_for_its_claim():
    scene, prompt_id = waiting_for_its_claim()
    scene.restart()
    scene.confirm(Progress.LOST)
    assert [type(call) for call in scene.in_flight] == [fx.Claim]
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.observe(Progress.LOST)
    assert scene.run_prompt().id == prompt_id


def test_a_reserved_prompt_that_opencode_lacks_gives_way_to_an_older_message():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Received(replace(scene.message("its push was missed"), sent_at=scene.now - 5)))
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.confirm(Progress.LOST)
    assert "its push was missed" in scene.run_prompt().text
    scene.finish()
    assert "hello" in scene.run_prompt().text


def test_a_prompt_that_was_sent_as_reserved_keeps_its_id_when_it_seems_lost():
    scene, prompt_id = waiting_for_its_claim()
    scene.run_prompt()
    scene.restart()
    scene.confirm(Progress.LOST)
    assert scene.run_prompt().id == prompt_id


@pytest.mark.parametrize(("hold", "claim", "release"), [("stop", "stopped", "play"), ("removed", "gone", "added")])
def test_a_reserved_prompt_that_ran_is_carried_on_after_a_hold_and_not_begun_again(hold, claim, release):
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Control(hold))
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn, claim))
    scene.observe()
    assert scene.observe(Progress.INTERRUPTED).abort
    scene.tell(ev.Control(release))
    assert scene.state.turn.prompt.reason is Reason.AFTER_STOP


def test_a_reserved_prompt_that_ran_does_not_give_way_to_an_older_message():
    scene, _ = waiting_for_its_claim()
    scene.restart()
    scene.tell(ev.Received(older := replace(scene.message("its push was missed"), sent_at=scene.now - 5)))
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.finish("Done.")
    assert (scene.said, scene.state.turn.request.id, scene.queued_ids) == (["Done."], older.id, [])


def test_a_reserved_prompt_is_looked_for_on_its_own_runtime_and_else_sent_on_the_new_one():
    scene, _ = waiting_for_its_claim()
    scene.restart(runtime="acp")
    assert scene.state.turn.sent_under.runtime == "serve"
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    scene.confirm(Progress.LOST)
    scene.run_prompt()
    assert scene.state.turn.sent_under.runtime == "acp"


def test_a_prompt_waits_for_the_disk_if_the_policy_has_changed_since_its_reservation():
    scene, _ = waiting_for_its_claim()
    scene.room.configured_policy = scene.room.policy.model_copy(update={"approval_mode": "auto_accept"})
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    assert fx.must_wait_for_the_disk(scene.take(fx.Send))
