"""A project's own commands, and `/project`."""

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.model.problems import Unreachable
from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.core.model.worktrees import Folder, Worktree
from tests.support.rules import GUEST, Scene


@pytest.mark.parametrize(
    ("template", "arguments", "expected"),
    [
        ("Do $ARGUMENTS.", "a $1 \\1", "Do a $1 \\1."),
        ("$1|$2", "'a b' c d", "a b|c d"),
        ("$1|$2", "", "|"),
        ("Do it.", "now", "Do it.\n\nnow"),
    ],
)
def test_a_template_is_filled_in_once(template, arguments, expected):
    assert ProjectCommand("", template).render(arguments) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("/Notes v1", "Write v1."), ("`/notes v1`", "Write v1."), ("/etc/hosts is wrong", "/etc/hosts is wrong")],
)
def test_a_command_is_an_ordinary_request_in_the_rooms_mode(text, expected):
    scene = Scene(agent="plan")
    scene.project_commands = {"notes": ProjectCommand("", "Write $1.")}
    scene.say(text, GUEST)
    prompt = scene.run_prompt()
    assert (expected in prompt.text, prompt.choices.mode) == (True, "plan")


def test_help_lists_only_what_would_reach_the_project_and_counts_the_rest():
    scene = Scene()
    names = ["stop", "pr", "approve", "two words", *(f"own-{number:02}" for number in range(52))]
    scene.project_commands = dict.fromkeys(names, ProjectCommand("", "Theirs."))
    listed = scene.reply_to("/help").partition("skills:\n")[2].partition("\n\n")[0].splitlines()
    assert listed == [*(f"- `/own-{number:02}`" for number in range(50)), "- and 2 more"]
    assert scene.reply_to("/stop") == "Nothing is running."


def test_help_answers_when_opencode_is_down_and_does_not_wait_behind_another_command():
    scene = Scene()
    scene.say("/help")
    scene.take(jobs.ReadProjectCommands)
    scene.tell(ev.JobDone(Unreachable("Down.")))
    assert ("`/status`" in scene.said[-1], "Down." in scene.said[-1]) == (True, True)
    scene.say("/models")
    assert "`/status`" in scene.reply_to("/help")


def test_project_takes_only_the_operators_names_from_approvers_and_between_turns():
    scene = Scene(projects={"docs": "/srv/docs"})
    scene.start_turn()
    assert "A turn is running" in scene.reply_to("/project docs")
    scene.finish()
    assert "`default`, `docs`" in scene.reply_to("/project", GUEST).replace(" and ", ", ")
    assert "Only an approver" in scene.reply_to("/project docs", GUEST)
    for path in ("/srv/docs", "../docs", "docs/.."):
        assert "There is no project" in scene.reply_to(f"/project {path}")
    assert scene.room.policy.directory == "/project"

    scene.say("/project Docs")
    scene.restart()
    assert (scene.room.policy.directory, scene.state.task.session) == ("/srv/docs", None)
    scene.say("/resume 1")
    assert scene.room.policy.directory == "/project"


def test_project_names_the_command_that_it_has_to_wait_for():
    scene = Scene(projects={"docs": "/srv/docs"})
    scene.say("/models")
    assert "working on `/models`" in scene.reply_to("/project docs")


def test_a_project_that_leaves_the_config_takes_its_session_with_it():
    scene = Scene(projects={"docs": "/srv/docs"})
    scene.say("/project docs")
    scene.start_turn()
    scene.finish()
    scene.restart(projects={})
    assert (scene.room.policy.directory, scene.state.task.session) == ("/project", None)
    assert "no longer has project `docs`" in scene.notes("thought")[-1]


def test_a_reviewer_waits_while_the_other_agents_state_is_locked():
    scene = Scene(worktree_of="coder")
    looked_up = scene.room.looked_up
    looked_up.other_agents_problem = Unreachable("Its state file is locked.")
    scene.say("review")
    scene.tell(ev.Recalled(scene.take(fx.Recall).turn, (), None))
    scene.wait(5)
    assert (scene.outcomes, scene.is_in_flight(fx.Prepare)) == ([], False)
    assert scene.said == ["Its state file is locked. Messages wait, and I will carry on when it is back."]

    looked_up.other_agents_problem = None
    looked_up.other_agents_worktree = Worktree("/trees/a", "band/a", "/trees/a", folder=Folder.READY)
    scene.wait(2)
    scene.run_prompt()
    scene.finish("Looks good.")
    assert scene.outcomes == ["replied"]
