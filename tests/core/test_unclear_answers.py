"""An approval must be meant, and must show and grant what it says."""

import pytest

from band_opencode.core.asks.types import Option, Permission, Query, Question
from tests.support.rules import Scene


def asking(ask):
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(ask,))
    return scene


@pytest.mark.parametrize(
    ("text", "is_approved"),
    [
        ("Approve nothing until I am back", False),
        ("approve the PR once CI is green", False),
        ("approve, looks fine", True),
        ("approve 1 looks fine", True),
        ("approve @[[me]]", True),
    ],
)
def test_prose_that_starts_with_approve_approves_nothing(text, is_approved):
    scene = asking(Permission("per_1", "bash", ("rm -rf src",), detail="rm -rf src", topic="command"))
    scene.say(text)
    assert bool(scene.state.turn.answers) == is_approved


def test_padding_hides_nothing_and_a_working_directory_is_shown():
    scene = asking(
        Permission(
            "per_1", "bash", ("ls",), detail="ls" + " " * 700 + "; rm -rf src", place="/project/sub", topic="command"
        )
    )
    assert "in `/project/sub`?" in scene.said[0]
    assert "rm -rf src" in scene.reply_to("/approvals")


def test_always_grants_nothing_where_it_was_not_offered():
    scene = asking(
        Permission("per_1", "bash", ("python gen.py",), ("python *",), "python gen.py > out", topic="command")
    )
    assert (scene.reply_to("always"), scene.state.grants) == ("Approved request 1.", [])


def test_a_mention_after_an_answer_is_not_part_of_it():
    scene = asking(Question("que_1", (Query("Which?", (Option("red"), Option("blue"))),)))
    scene.say("2 @[[me]]")
    assert scene.state.turn.answers["que_1"].answers == (("blue",),)
