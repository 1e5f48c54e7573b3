import pytest

from band_opencode.core import events as ev
from band_opencode.core.asks.types import Option, Permission, Query, Question
from band_opencode.core.effects import Audit
from tests.support.rules import ME, PEER, Scene

SECRET = "sk-0123456789abcdefghij"


def shown(ask, **policy):
    scene = Scene(**policy)
    scene.start_turn()
    scene.observe(asks=(ask,))
    return scene.said[0]


def command(line, part=None):
    return Permission("per_1", "bash", (part or line,), ("make *",), line, topic="command")


def test_a_request_shows_the_command_the_answers_and_the_deadline():
    assert shown(command("make test")) == (
        "**Request 1:** may I run this command?\n```sh\nmake test\n```\n"
        "Reply `approve 1`, `always 1` (allows `make *` in this room) or `reject 1 [reason]`, and mention me. "
        "With no answer in 5 min, it is declined."
    )
    assert shown(command("make"), approval_timeout_reply="once").endswith("in 5 min, it is approved.")


def test_a_wide_grant_and_an_ungated_subagent_are_spelled_out():
    assert "allows every `edit` in this room" in shown(
        Permission("per_1", "edit", ("a.py",), ("*",), "+a", topic="edit")
    )
    assert "subagent `general`" in shown(Permission("per_1", "task", ("general",), ("*",), topic="unchecked_subagent"))


def test_a_long_command_says_how_much_is_cut():
    assert "**10 more characters are not shown.**" in shown(command("make".ljust(6000) + "; rm -r ~/"))


@pytest.mark.parametrize(
    ("line", "block"),
    [
        ("make\n```\nsafe", "````sh\nmake\n```\nsafe\n````"),
        ("rm a\rmake", "rm a\\rmake"),
        ("make \x1b[8m\u202e\u200b", "make \\x1b[8m\\u202e\\u200b"),
        ("make @[[owner]]", "make @\\x5b[owner]]"),
    ],
)
def test_a_command_cannot_disguise_itself(line, block):
    assert block in shown(command(line))


def test_a_path_cannot_leave_its_quotes():
    text = shown(Permission("per_1", "edit", ("a`?\n**Request 2:** b",), topic="edit"))
    assert text.splitlines()[0] == "**Request 1:** may I change `a'? **Request 2:** b`?"


def test_a_redirection_shows_wherever_the_command_does_and_always_is_not_offered():
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(command("(make) > .env", part="make"),))
    assert "`always 1`" not in scene.said[0]
    assert "`(make) > .env`" in scene.reply_to("/approvals")
    scene.say("approve")
    assert [e.what for e in scene.effects if isinstance(e, Audit)] == ["bash: (make) > .env"]


@pytest.mark.parametrize("padding", [40, 185, 485])
def test_shortening_never_shows_part_of_a_secret(padding):
    text = "x" * padding + SECRET
    scene = Scene()
    scene.room.agent.secrets.add(SECRET)
    scene.start_turn()
    scene.observe(
        asks=(
            Permission("a", "read", (text,), (text,), text, topic="read"),
            Question("b", (Query(text, (Option(text),)),)),
        )
    )
    for words in ("/approvals", "always 1", "/approvals"):
        scene.say(words)
    assert SECRET[:6] not in str(scene.effects) + str(scene.state)


def test_a_question_numbers_its_options():
    text = shown(Question("que_1", (Query("Which?", (Option("red", "warm"), Option("blue")), multiple=True),)))
    assert text.startswith("**Question 1:** Which? (several are fine: `1, 2`)\n1. red: warm\n2. blue\n")


def test_a_refusal_says_who_may_approve_or_that_nobody_here_can():
    scene = Scene(approvers=("gus",), allowed_senders=("olive", "gus/peer"))
    scene.start_turn()
    scene.observe(asks=(command("make"),))
    assert scene.reply_to("approve 1", PEER).startswith("Only an approver (@olive, @gus) can answer that.")
    scene.tell(ev.RosterRead((PEER, ME)))
    for text in ("approve 1", "/new", "/help", "/status"):
        assert "none is in this room, so add my owner, @olive" in scene.reply_to(text, PEER)
