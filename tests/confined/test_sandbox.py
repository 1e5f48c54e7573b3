"""What a command can do inside the real bubblewrap, in each layout of repository. No OpenCode is started."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.runtimes.confined import bubblewrap
from band_opencode.runtimes.confined.boundary import Boundary, sweep_after_a_kill
from band_opencode.runtimes.confined.view import Host
from band_opencode.runtimes.confined.workspace import Place
from tests.support.world import git

BRANCH = "band/coder/room"
NOBODY = 65534


class Room:
    """`layout` is "clone", "worktree" (of a clone) or "bare" (a worktree of a bare repository)."""

    def __init__(self, folder, layout="clone"):
        self.home, self.state, self.project = folder / "home", folder / "home/state", folder / "home/project"
        self.state.mkdir(parents=True)
        (self.state / "secret").write_text("dummy-state")
        git(self.home, "init", "-q", "-b", "main", "project")
        git(self.project, "commit", "-qm", "Start", "--allow-empty")
        self.git_folder, self.place = self.project / ".git", Place(self.project, self.project, "refs/heads")
        if layout == "bare":
            git(self.home, "clone", "-q", "--bare", "project", "bare.git")
            self.git_folder = self.project = self.home / "bare.git"
        if layout != "clone":
            own, self.other = self.home / "trees/room", self.home / "trees/other"
            git(self.project, "worktree", "add", "-q", "-b", BRANCH, own)
            git(self.project, "worktree", "add", "-q", "-b", "band/second/other", self.other)
            self.place = Place(own, own, "refs/heads/band/coder")
        self.host = Host({"PATH": "/usr/bin:/bin", "HOME": str(self.home)}, self.home, (self.state,))
        self.record = self.state / "turn.json"

    def open(self, **keys):
        policy = Policy(directory=str(self.project), confine=True, **keys)
        self.boundary = Boundary(self.host, policy, self.place, self.record)
        return self

    def run(self, line):
        """As a model's command runs: in a sandbox inside the server's."""
        view = self.boundary.view
        around = bubblewrap.around_server(shutil.which("bwrap"), view, ())
        inside = (*bubblewrap.with_only(view.environment), *bubblewrap.inside_server(view, view.has_network))
        return output_of(*around, "--", *inside, "--chdir", self.place.directory, "--", "bash", "-c", line)

    def writable(self, *paths):
        line = 'for f in {}; do {{ mkdir -p "$(dirname $f)" && echo >> $f; }} 2>/dev/null && echo $f; done; true'
        return self.run(line.format(" ".join(map(str, paths)))).split()


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options).stdout


@pytest.mark.parametrize("layout", ["clone", "worktree", "bare"])
def test_it_commits_and_can_plant_nothing_in_git(tmp_path, layout):
    room = Room(tmp_path, layout).open()
    assert room.run("echo 1 > a && git add a && git commit -qm Work && git status --short && echo done") == "done\n"
    assert git(room.project, "log", "-1", "--format=%s", "main" if layout == "clone" else BRANCH) == "Work\n"

    own = Path(git(room.place.folder, "rev-parse", "--absolute-git-dir").strip())
    shared = (room.git_folder / name for name in ("config", "hooks/pre-push"))
    assert room.writable(*shared, own / "commondir", own / "config.worktree", ".git", ".opencode/tool/a.js") == []
    assert "moved" not in room.run(f"mv .git old && echo moved; mv {own} {own}2 && echo moved")
    assert "dummy-state" not in room.run(f"cat {room.state}/secret")
    assert room.boundary.close() == []
    assert git(room.place.folder, "status", "--short", "--ignored") == ""


@pytest.mark.parametrize("layout", ["worktree", "bare"])
def test_a_worktree_has_no_hold_on_another_or_on_main(tmp_path, layout):
    room = Room(tmp_path, layout).open()
    (room.other / "draft").write_text("dummy-draft")
    before = git(room.project, "rev-parse", "main", "band/second/other")
    room.run(
        "git commit -qm Work --allow-empty; for b in main band/second/other; do git update-ref refs/heads/$b @; done"
    )
    assert git(room.project, "rev-parse", "main", "band/second/other") == before
    assert room.run(f"cat {room.other}/draft {room.git_folder}/worktrees/other/HEAD").count("No such file") == 2


@pytest.mark.parametrize(
    ("hooks", "planted"), [("scripts/hooks", "scripts/hooks/pre-push"), (".husky/_", ".husky/pre-push")]
)
def test_hooks_that_the_project_keeps_are_read_only(tmp_path, hooks, planted):
    room = Room(tmp_path)
    git(room.project, "config", "core.hooksPath", hooks)
    assert room.open().writable(planted, "scripts/other") == ["scripts/other"]
    room.boundary.close()


@pytest.mark.parametrize("is_killed", [False, True])
def test_what_it_leaves_for_git_or_opencode_is_disabled_and_the_operators_is_kept(tmp_path, is_killed):
    room = Room(tmp_path)
    git(room.project, "init", "-q", "vendor")
    (room.project / "opencode.jsonc").write_text("{}")
    room.open()
    assert room.writable("vendor/.git/config", "vendor/.git/hooks/a", "opencode.jsonc") == []
    room.run(
        "git init -q a/b; echo {} > opencode.json; mkdir -p c/.opencode; chmod 0 c; ln -s ~/.bashrc .git/FETCH_HEAD"
    )
    disabled = sweep_after_a_kill(room.record) if is_killed else room.boundary.close()
    names = {"a/b/.git/config", "a/b/.git/hooks", "opencode.json", "c/.opencode", ".git/FETCH_HEAD"}
    assert {str(path.relative_to(room.project)) for path in disabled} == names
    assert all(os.path.lexists(f"{path}.disabled") and not os.path.lexists(path) for path in disabled)
    assert (room.project / "vendor/.git/config").exists()


def test_a_granted_folder_is_shown_without_the_private_files_in_it(tmp_path):
    room = Room(tmp_path)
    (room.home / "tool").write_text("shown")
    (cache := tmp_path / "cache").mkdir()
    room.open(confine_read=[str(room.home)], confine_write=[str(cache)])
    assert room.run("cat ~/tool ~/state/secret 2>/dev/null") == "shown"
    assert room.writable("~/tool", cache / "a") == [str(cache / "a")]
    room.boundary.close()


def test_a_program_of_the_bridges_is_confined_as_a_command_is(tmp_path):
    room = Room(tmp_path).open()
    line = f"touch made; cat {room.state}/secret; echo >> .git/config"
    job = RunProgram(None, ("sh", "-c", line), str(room.project), 30)
    output = output_of(*bubblewrap.around_program(shutil.which("bwrap"), room.boundary.view, job).argv)
    assert ((room.project / "made").exists(), "No such file" in output, "Read-only" in output) == (True, True, True)
    room.boundary.close()


def test_a_bad_path_is_named_and_leaves_nothing_behind(tmp_path):
    room = Room(tmp_path)
    with pytest.raises(Problem, match=r"missing.* in `confine_read` does not exist"):
        room.open(confine_read=[str(tmp_path / "missing")])
    assert (git(room.project, "status", "--short", "--ignored"), room.record.exists()) == ("", False)
    room.place = Place(tmp_path, tmp_path)
    with pytest.raises(Problem, match="holds the home folder"):
        room.open()


async def test_ubuntus_apparmor_rule_is_named_with_its_cure(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    (tmp_path / "switch").write_text("1\n")
    monkeypatch.setattr(bubblewrap, "APPARMOR_SWITCH", tmp_path / "switch")
    with pytest.raises(bubblewrap.CannotConfine, match=r"uid map.*Ubuntu 24\.04.*/etc/apparmor\.d/bwrap"):
        await bubblewrap.check({"PATH": str(tmp_path)})


AS_A_USER = f"""
import os, pathlib, tempfile
from tests.confined.test_sandbox import Room
if os.getuid() == 0:
    os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
with tempfile.TemporaryDirectory() as folder:
    os.environ["HOME"] = folder
    room = Room(pathlib.Path(folder).resolve(), "worktree").open()
    print(room.run("git commit -qm Work --allow-empty && test $(id -u) != 0 && echo committed; cat ~/state/secret"))
    room.run("mkdir -p a/.opencode; chmod 0 a")
    print(*(path.name for path in room.boundary.close()))
"""


def test_it_works_for_an_ordinary_user():
    output = output_of(sys.executable, "-c", AS_A_USER, cwd=Path(__file__).parents[2])
    assert (output.split()[0], "No such file" in output, output.split()[-1]) == ("committed", True, ".opencode"), output
