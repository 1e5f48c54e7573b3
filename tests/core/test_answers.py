"""The room gets the model's real answer."""

import pytest

from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.observations import Progress, ToolUse
from band_opencode.core.model.problems import Problem
from band_opencode.core.turn.outcomes import TRUNCATED
from tests.support.rules import GUEST, OWNER, Scene

KINDS = {"bash": "command", "todowrite": "todo"}


def play(scene, *steps):
    """Each step is the tools of one model call. A person stands for a message sent to them."""
    turn = scene.state.turn
    for number, step in enumerate(steps):
        for tool in step:
            name = tool if isinstance(tool, str) else "band_send_message"
            how = {"is_ours": name.startswith("band_"), "kind": KINDS.get(name, "other"), "step_id": f"step{number}"}
            scene.tell(ev.Progressed(turn.prompt.id, ToolUse(f"{number}{name}", "call", name, {}, output="", **how)))
            if name == "band_send_message":
                scene.tell(ev.ToolMessage(turn.number, "room", f"Message {number}.", (tool.id,)))


@pytest.mark.parametrize(
    ("steps", "is_posted"),
    [
        ([[OWNER], ["bash"]], True),
        ([[OWNER, "bash"]], True),
        ([[OWNER], ["band_get_participants"]], True),
        ([["bash"], [GUEST]], True),
        ([[OWNER]], False),
        ([["bash"], [OWNER]], False),
        ([[OWNER], ["bash"], [OWNER], ["todowrite"]], False),
        ([[OWNER], [GUEST]], False),
    ],
)
def test_final_text_is_posted_unless_it_comes_straight_after_a_reply_to_the_requester(steps, is_posted):
    scene = Scene()
    scene.start_turn()
    play(scene, *steps)
    scene.restart()
    scene.finish("The result.")
    assert ("The result." in scene.said_to(OWNER), scene.outcomes) == (is_posted, ["replied"])


def test_on_it_does_not_count_as_the_answer_when_band_stops_the_room():
    scene = Scene()
    message = scene.start_turn()
    play(scene, [OWNER], ["bash"])
    scene.tell(ev.Control("stop"))
    scene.observe(Progress.INTERRUPTED)
    assert (scene.outcomes, scene.queued_ids) == (["held"], [message.id])


@pytest.mark.parametrize(
    ("text", "posted"),
    [
        ("<think>Hm.\nSo.</think>\n\nFour.", "Four."),
        (" <THINK>a</THINK><thinking>b</thinking>Four.", "Four."),
        ("Use `<think>…</think>` tags.", "Use `<think>…</think>` tags."),
        ("<think>Hm.</think>", None),
        ("<think>It never ends", None),
    ],
)
def test_thinking_at_the_start_is_left_out(text, posted):
    scene = Scene()
    scene.start_turn()
    scene.finish(text)
    assert (scene.said, scene.outcomes) == (([posted], ["replied"]) if posted else ([], ["failed"]))


def test_text_that_met_the_output_limit_is_marked_outside_its_code_block():
    scene = Scene()
    scene.start_turn()
    scene.finish("Here:\n```py\nprint(", is_truncated=True)
    scene.start_turn()
    scene.finish("<think>So", is_truncated=True)
    assert scene.said == [f"Here:\n```py\nprint(\n```\n\n{TRUNCATED}"]
    assert "output limit" in scene.notes("error")[0]


def test_a_refused_history_names_the_way_out_and_undo_reaches_the_first_refused_turn():
    scene = Scene()
    scene.start_turn()
    scene.finish()
    prompt_ids = []
    for _ in range(3):
        scene.start_turn()
        prompt_ids.append(scene.state.turn.prompt.id)
        scene.finish("", error=Problem("The provider refused.", "400"))
    assert all(command in scene.notes("error")[-1] for command in ("/undo", "/compact", "/new"))
    scene.say("/undo")
    assert scene.take(jobs.Undo).prompt_id == prompt_ids[0]


def test_a_model_that_makes_no_progress_fails_at_the_stall_timeout():
    scene = Scene(stall_timeout_s=15)
    scene.start_turn()
    scene.wait(10)
    scene.observe(quiet_s=10)
    assert (scene.notes("error"), scene.room.deadline) == ([], scene.now + 5)
    scene.wait(5)
    scene.observe(quiet_s=15)
    assert "`stall_timeout_s`" in scene.notes("error")[0]
    assert scene.observe(Progress.INTERRUPTED).abort


def test_waiting_for_a_person_is_no_stall():
    scene = Scene(stall_timeout_s=5)
    scene.start_turn()
    scene.wait(10)
    scene.observe(quiet_s=100, asks=(Permission("per_1", "bash", ("make",), topic="command"),))
    assert scene.notes("error") == []
