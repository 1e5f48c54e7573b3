import pytest

from band_opencode.core.asks.grants import Grant, is_granted, matches
from band_opencode.core.asks.replies import ApprovalReply, read_approval_reply
from band_opencode.core.asks.types import Option, Permission, Query


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("approve", ApprovalReply("once", None, "", False)),
        ("/APPROVE", ApprovalReply("once", None, "", False)),
        ("Approve!", ApprovalReply("once", None, "", False)),
        ("`approve 3`", ApprovalReply("once", 3, "", False)),
        ("approve #3.", ApprovalReply("once", 3, "", False)),
        ("Always: 12", ApprovalReply("always", 12, "", False)),
        ("/approve-session", ApprovalReply("always", None, "", False)),
        ("/decline 2, not on\na Friday", ApprovalReply("reject", 2, "not on\na Friday", False)),
        ("/reject too risky", ApprovalReply("reject", None, "too risky", False)),
        ("reject too risky", ApprovalReply("reject", None, "too risky", True)),
        ("reject 2nd thoughts", ApprovalReply("reject", None, "2nd thoughts", True)),
        ("always use tabs", ApprovalReply("always", None, "use tabs", True)),
    ],
)
def test_reading_a_ruling(text, reply):
    assert read_approval_reply(text) == reply


@pytest.mark.parametrize("text", ["", "approved", "approve?", "don't approve", "rejection hurts", "/approvals", "yes"])
def test_other_text_is_no_ruling(text):
    assert read_approval_reply(text) is None


@pytest.mark.parametrize(
    ("reply", "multiple", "answer"),
    [
        ("2", False, ("Blue",)),
        (" red ", False, ("Red",)),
        ("1, blue", True, ("Red", "Blue")),
        ("1, blue", False, ("1, blue",)),
        ("1, but darker", True, ("1, but darker",)),
        ("3", False, ("3",)),
    ],
)
def test_reading_the_reply_to_a_query(reply, multiple, answer):
    assert Query("Which?", (Option("Red"), Option("Blue")), multiple).read(reply) == answer


def test_a_label_that_is_a_number_beats_a_position():
    assert Query("How many?", (Option("2"), Option("1"))).read("2") == ("2",)


def test_only_star_and_question_mark_are_wildcards():
    assert matches("git", "git *")
    assert matches("app/[id]/a.ts", "app/[id]/?.*")
    assert not matches("app/i/a.ts", "app/[id]/*")
    assert not matches("gitk", "git *")


def is_covered(line, parts, *granted):
    return is_granted(
        Permission("per_1", "bash", tuple(parts), detail=line, topic="command"),
        [Grant("bash", g, topic="command") for g in granted],
    )


@pytest.mark.parametrize(
    "line",
    [
        "echo",
        "echo a 2>&1",
        "echo a >/dev/null 2> /dev/null",
        "echo 'a > $(b)' \"c -> d; it's $HOME\" \\> $PWD",
        'echo "two\nlines"',
    ],
)
def test_a_grant_covers_a_plain_command(line):
    assert is_covered(line, [line], "echo *")


def test_a_compound_command_needs_every_part():
    line, parts = "cd src && echo a | wc -l; git status", ["echo a", "wc -l", "git status"]
    assert is_covered(line, parts, "echo *", "wc *", "git status *")
    assert not is_covered(line, parts, "echo *", "wc *", "git log *")


@pytest.mark.parametrize(
    ("line", "parts"),  # the parts are those that OpenCode lists
    [
        ("echo a > f", ["echo a > f"]),
        ("echo a >/dev/null.txt", ["echo a >/dev/null.txt"]),
        ("echo a >&2x", ["echo a >&2x"]),
        ("echo a && echo b >> f", ["echo a", "echo b"]),
        ("echo a; > f", ["echo a"]),
        ("echo a # '\n> f # '", ["echo a"]),
        ("echo $'\\''; > f; echo \\'", ["echo $'\\''", "echo \\'"]),
        ('echo "$(<.env)"', ['echo "$(<.env)"']),
        ("echo `echo a`", ["echo `echo a`", "echo a"]),
        ("echo ${PATH:=.}", ["echo ${PATH:=.}"]),
        ("PATH=. echo a", ["PATH=. echo a"]),
        ("PATH=.; echo a", ["echo a"]),
        ("export PATH=.\necho a", ["echo a"]),
        ("for PATH in .; do echo a; done", ["echo a"]),
        ("echoes", ["echoes"]),
        ("", []),
    ],
)
def test_a_grant_covers_nothing_beyond_its_commands(line, parts):
    assert not is_covered(line, parts, "echo *")


def test_a_wildcard_in_a_commands_name_grants_no_other_command():
    assert not is_covered("rm -r src", ["rm -r src"], "* *", "r? *")


def test_a_grant_is_for_one_permission():
    edit = Permission("per_1", "edit", ("src/a.py",), detail="-a\n+b > $(c)", topic="edit")
    assert is_granted(edit, [Grant("edit", "*", topic="edit")])
    assert not is_granted(edit, [Grant("read", "*", topic="read")])
