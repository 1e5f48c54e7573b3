import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.commands import MAX_PENDING_COMMANDS, TABLE
from band_opencode.core.model.observations import FileChange, Progress
from band_opencode.core.model.problems import Unreachable
from band_opencode.core.output.posts import Say
from band_opencode.opencode.v1.patches import git_patch
from tests.support.rules import GUEST, OWNER, PEER, Scene

REFUSAL = "Only an approver (@olive, @gus) "
LOOKING = [
    "project",
    "history",
    "schedules",
    "help",
    "status",
    "queue",
    "approvals",
    "sessions",
    "tasks",
    "model",
    "models",
    "variant",
    "reasoning",
    "effort",
    "mode",
    "agent",
    "diff",
    "usage",
]
CHANGING = [
    "steer x",
    "ship",
    "task x",
    "pr",
    "done",
    "project docs",
    "schedule in 1h x",
    "schedules remove 1",
    *("stop", "abort", "cancel", "queue clear", "continue", "approvals revoke all", "new", "resume 1"),
    *("model a/b", "variant v", "reasoning v", "effort auto", "mode plan", "agent plan", "undo", "redo", "compact"),
]
CHANGE = FileChange("a.py", "--- a/a.py\n+++ b/a.py\n@@ -1,1 +1,1 @@\n-old\n+new\n", 1, 1)


def after_a_turn(**policy):
    scene = Scene(**policy)
    scene.start_turn()
    scene.finish()
    return scene


def complete(scene, job, result=None):
    scene.take(job)
    scene.tell(ev.JobDone(result))


def test_the_cases_here_cover_the_table():
    assert {case.split()[0] for case in (*LOOKING, *CHANGING)} == {name for row in TABLE for name in row.names}


@pytest.mark.parametrize("command", LOOKING)
def test_anyone_may_look(command):
    scene = Scene()
    reply = scene.reply_to(f"/{command}", by=GUEST)
    assert REFUSAL not in reply if reply else scene.is_in_flight(jobs.ReadCatalog)
    assert scene.state.turn is None


@pytest.mark.parametrize("command", CHANGING)
def test_only_an_approver_may_change_anything(command):
    scene = Scene(approvers=("gus",))
    scene.start_turn()
    scene.say("waiting")
    scene.state.turn.compute_s = 0
    before = repr(scene.state)
    assert scene.reply_to(f"/{command}", by=PEER).startswith(REFUSAL)
    scene.state.agent_streak = scene.state.turn.compute_s = 0
    scene.state.failed_mode_change = None
    assert repr(scene.state) == before
    assert REFUSAL not in (scene.reply_to(f"/{command}", by=GUEST) or "")
    audits = [(e.who.id if e.who else "bridge", e.decision) for e in scene.effects if isinstance(e, fx.Audit)]
    assert audits == [(PEER.id, "refused"), (GUEST.id, "allowed")]


@pytest.mark.parametrize("text", ["/stop", "/STOP", " /Stop \n", "/stop.", "/stop!!", "`/stop`", "/stop @[[me]]"])
def test_a_requester_stops_their_own_turn_however_they_type_it(text):
    scene = Scene()
    scene.start_turn(by=GUEST)
    message = scene.say(text, by=GUEST)
    assert scene.posted(Say) == [Say("Stopped.", (GUEST.id,))]
    assert scene.settlements(message) == ["processed"]


@pytest.mark.parametrize(
    "text", ["/etc/hosts is wrong", "/new/file.py", "/status.html is blank", "/stopwatch", "/", "//help", "try /help"]
)
def test_other_text_with_a_slash_goes_to_the_model(text):
    scene = Scene()
    scene.say(text)
    assert text in scene.run_prompt().text
    assert scene.said == []


@pytest.mark.parametrize("text", ["/new feature: add a flag", "/undo the rename only", "/resume 2", "/resume one"])
def test_words_that_a_command_cannot_use_change_nothing(text):
    scene = after_a_turn()
    before = repr(scene.state)
    assert re.search("I did nothing|Use `/resume N`", scene.reply_to(text))
    assert repr(scene.state) == before


def test_undo_waits_for_a_stopped_turn_to_close():
    scene = Scene()
    scene.start_turn()
    scene.say("/stop")
    scene.say("next")
    assert scene.reply_to("/undo") is None
    while scene.state.turn:
        scene.observe(Progress.INTERRUPTED)
    assert scene.state.turn is None
    complete(scene, jobs.Undo, jobs.Undone([CHANGE], [], "abc1234"))
    assert scene.said[-1].startswith("Undid the last turn, and reverted:\n- `a.py` +1 -1")
    assert scene.state.turn.request.body == "next"


def test_an_undo_that_ends_after_new_leaves_nothing_to_redo():
    scene = after_a_turn()
    scene.say("/undo")
    assert scene.reply_to("/status").startswith("I am working on `/undo`.")
    scene.say("/new")
    complete(scene, jobs.Undo, jobs.Undone([CHANGE], [], "abc1234"))
    assert not scene.state.task.is_undone


def test_a_command_is_answered_once_across_a_restart_and_says_when_opencode_fails():
    scene = after_a_turn()
    message = scene.say("/diff")
    scene.restart()
    complete(scene, jobs.ReadDiff, Unreachable("OpenCode is down."))
    assert scene.said[1:] == ["That did not work. OpenCode is down."]
    assert scene.settlements(message) == ["processed"]


def test_commands_that_wait_on_opencode_are_limited():
    scene = Scene()
    replies = [scene.reply_to("/models") for _ in range(MAX_PENDING_COMMANDS + 1)]
    assert replies[:-1] == [None] * MAX_PENDING_COMMANDS
    assert "already waiting" in replies[-1]


@pytest.mark.parametrize(
    ("sender", "size", "is_a_file"),
    [(OWNER, 6000, False), (OWNER, 6001, True), (OWNER, 10**6 + 1, False), (PEER, 6001, False)],
)
def test_which_patches_go_as_a_file(sender, size, is_a_file):
    scene = after_a_turn()
    scene.say("/diff", by=sender)
    complete(scene, jobs.ReadDiff, [FileChange("a.py", "+" * (size - 1) + "\n", 1, 0)])
    assert any(say.file for say in scene.posted(Say)) == is_a_file
    assert ("```diff" in scene.said[-1]) != is_a_file


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("    +-", max_size=60))
def test_a_shortened_patch_keeps_every_change_at_its_place(signs):
    lines = [f"{sign}-- {number}" for number, sign in enumerate(signs)]
    old, new = ([line[1:] for line in lines if line[0] != sign] for sign in "+-")
    whole = "Index: f\n--- f\n+++ f\n@@ -1 +1 @@\n" + "".join(line + "\n" for line in lines)
    hunks = re.findall(r"@@ -(\d+),(\d+) \+(\d+),(\d+) @@\n([^@]*)", git_patch({"file": "f", "patch": whole}))
    for *numbers, body in reversed(hunks):
        old_start, old_count, new_start, new_count = map(int, numbers)
        before, after = ([line[1:] for line in body.splitlines() if line[0] != sign] for sign in "+-")
        place = slice(old_start - bool(old_count), old_start - bool(old_count) + old_count)
        assert (old[place], new[new_start - bool(new_count) :][:new_count]) == (before, after)
        old[place] = after
        assert " " * 7 not in "".join(line[0] for line in body.splitlines())
    assert old == new


def test_help_and_the_manual_list_the_whole_table():
    who = {
        "anyone": "anyone",
        "anyone_to_look": "approvers*",
        "approvers": "approvers",
        "requester": "requester",
    }
    manual = (Path(__file__).parents[2] / "docs/rooms.md").read_text()
    documented = re.findall(r"^\| (`/.*?) \| (.*?) \|", manual, re.MULTILINE)
    help_text, expected = Scene().reply_to("/help"), []
    for command in TABLE:
        usages = [f"/{command.names[0]} {command.argument}".strip(), *(f"/{name}" for name in command.names[1:])]
        assert all(usage in help_text for usage in usages)
        expected.append((", ".join(f"`{usage}`" for usage in usages).replace("|", "\\|"), who[command.who]))
    assert documented == expected
