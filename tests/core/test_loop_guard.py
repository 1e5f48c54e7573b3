import pytest

from band_opencode.core.model.observations import ToolUse
from band_opencode.core.output.posts import Say
from tests.support.rules import GUEST, OWNER, PEER, Scene


def exchange(scene, *activity):
    scene.start_turn("thanks", by=PEER)
    scene.finish("Thank you.", activity=activity)


def paused():
    scene = Scene(max_agent_turns=2)
    exchange(scene)
    exchange(scene)
    return scene


def notices(scene):
    return [say.to for say in scene.posted(Say) if "messages now wait" in say.text]


def test_agents_messages_wait_and_the_owner_is_told_once_even_across_a_restart():
    scene = paused()
    waiting = [scene.say("thanks", by=PEER)]
    scene.restart()
    waiting.append(scene.say("thanks again", by=PEER))
    assert (scene.state.turn, scene.queued_ids) == (None, [message.id for message in waiting])
    assert [scene.settlements(message) for message in waiting] == [[], []]
    assert notices(scene) == [(OWNER.id,)]


@pytest.mark.parametrize(
    ("text", "person", "lifts"),
    [("hello", GUEST, True), ("/continue", OWNER, True), ("/continue", PEER, False), ("/status", OWNER, False)],
)
def test_what_lifts_the_pause(text, person, lifts):
    scene = paused()
    waiting = scene.say("thanks", by=PEER)
    scene.say(text, by=person)
    assert (scene.state.turn and scene.state.turn.request.id) == (waiting.id if lifts else None)


@pytest.mark.parametrize(
    ("use", "is_work"),
    [
        (ToolUse("1", "c", "bash", {}, output=""), True),
        (ToolUse("1", "c", "band_create_task", {}, is_ours=True, output=""), True),
        (ToolUse("1", "c", "band_send_message", {}, is_ours=True, output=""), False),
        (ToolUse("1", "c", "bash", {}, output="declined", failed=True), False),
        (ToolUse("1", "c", "invalid", {}, output="", kind="invalid"), False),
    ],
)
def test_work_starts_the_count_again(use, is_work):
    scene = Scene(max_agent_turns=2)
    exchange(scene)
    exchange(scene, use)
    assert scene.state.agent_streak == (0 if is_work else 2)


def test_zero_turns_it_off():
    scene = Scene(max_agent_turns=0)
    for _ in range(30):
        exchange(scene)
    assert scene.said == ["Thank you."] * 30


def test_an_agent_that_may_not_prompt_is_never_woken_and_pauses_nobody():
    scene = Scene(max_agent_turns=3, allowed_senders=("olive",))
    messages = [scene.say("hi", by=PEER) for _ in range(10)]
    assert [say.to for say in scene.posted(Say)] == [(OWNER.id,)]
    assert (len(scene.notes("thought")), scene.room.are_agents_paused) == (9, False)
    assert all(scene.settlements(message) == ["processed"] for message in messages)


@pytest.mark.parametrize("text", ["/usage", "approve"])
def test_our_own_answers_stop_waking_an_agent_that_keeps_answering_them(text):
    scene = Scene(max_agent_turns=3)
    messages = [scene.say(text, by=PEER) for _ in range(10)]
    assert sum(PEER.id in say.to for say in scene.posted(Say)) == 3
    assert all(scene.settlements(message) == ["processed"] for message in messages)
