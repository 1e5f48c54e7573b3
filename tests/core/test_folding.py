"""Narration keeps to the agent's pace, and what is left out is counted."""

import re
from dataclasses import replace
from itertools import count

import pytest

from band_opencode.core import events as ev
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.observations import Thought, ToolUse
from band_opencode.core.output.posts import Note, Say
from tests.support.rules import Scene

NUMBERS = count()


def busy_scene(sharing=None, **policy):
    """With `sharing`, it is another room of that scene's agent."""
    scene = Scene(**policy)
    if sharing:
        scene.room.id = f"room-{next(NUMBERS)}"
        scene.room.agent = replace(scene.room.agent, pace=sharing.room.agent.pace)
    scene.start_turn()
    return scene


def show(scene, activity):
    scene.tell(ev.Progressed(scene.state.turn.prompt.id, activity))


def call_tools(scene, calls, each_s=0, name="bash", failed=False):
    for _ in range(calls):
        show(scene, use := ToolUse(id := f"use-{next(NUMBERS)}", id, name, {}))
        scene.wait(each_s)
        show(scene, replace(use, output="out", failed=failed))


def calls_summarised(scene):
    return sum(map(int, re.findall(r"(\d+) tool call", " ".join(scene.notes("thought")))))


@pytest.mark.parametrize("each_s", [0, 0.1, 0.5, 1])
def test_sixty_quick_calls_write_at_most_fifty_rows_and_each_is_accounted_for(each_s):
    scene = busy_scene()
    call_tools(scene, 60, each_s)
    scene.finish()
    rows, shown = scene.posted(Note | Say), len(scene.notes("tool_call"))
    assert len(rows) <= 50
    assert (len(scene.notes("tool_result")), shown + calls_summarised(scene), rows[-1].text) == (shown, 60, "Done.")


@pytest.mark.parametrize(("calls", "each_s"), [(20, 0), (150, 3.1)])
def test_an_ordinary_turn_is_shown_whole(calls, each_s):
    scene = busy_scene()
    call_tools(scene, calls, each_s)
    scene.finish()
    assert (len(scene.notes("tool_result")), scene.notes("thought")) == (calls, [])


def test_rooms_share_the_pace_but_a_short_turn_is_always_whole():
    first = busy_scene()
    scenes = [first, busy_scene(sharing=first), busy_scene(sharing=first)]
    for scene in scenes:
        call_tools(scene, 30)
    assert [len(scene.notes("tool_call")) for scene in scenes] == [20, 10, 5]


def test_a_summary_comes_without_further_calls_and_then_narration_goes_on():
    scene = busy_scene(narration="verbose")
    call_tools(scene, 22)
    call_tools(scene, 1, name="read", failed=True)
    show(scene, Thought("thought", "Hmm."))
    scene.wait(30)
    assert scene.notes("thought") == [
        "Not shown, to stay within Band's limits: 3 tool calls (2 `bash`, 1 `read`), 1 tool error, 1 thought."
    ]
    scene.wait(31)
    call_tools(scene, 1)
    assert len(scene.notes("tool_result")) == 21


def test_an_ask_is_posted_at_once_and_a_restart_or_a_stop_loses_no_count():
    scene = busy_scene()
    call_tools(scene, 25)
    scene.observe(asks=(Permission("ask", "bash", ("make",), (), topic="command"),))
    assert "may I run" in scene.said[-1]
    scene.restart()
    assert calls_summarised(scene) == 5
    call_tools(scene, 25)
    scene.say("/stop")
    assert len(scene.notes("tool_call")) + calls_summarised(scene) == 50


def test_a_quiet_room_gets_no_summary():
    scene = busy_scene(narration="quiet")
    call_tools(scene, 60, failed=True)
    scene.finish()
    assert scene.notes("thought") == []
