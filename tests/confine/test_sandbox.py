"""What a command can do inside the real bubblewrap, in each layout of repository. No OpenCode is started."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from band_opencode.confine import bubblewrap, server_files
from band_opencode.confine.boundary import Boundary, sweep_after_a_kill
from band_opencode.confine.mounts import Mount
from band_opencode.confine.view import Host
from band_opencode.confine.work_folder import Place
from band_opencode.core.jobs import RunProgram
from band_opencode.core.model.problems import Problem
from band_opencode.core.policy import Policy
from band_opencode.git import once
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
        self.boundary = Boundary(replace(self.host), policy, self.place, self.record)  # each turn has a new one
        return self

    def run(self, line):
        """As a model's command runs: in a sandbox inside the server's."""
        view = self.boundary.view
        around = bubblewrap.around_server(shutil.which("bwrap"), view, ())
        environment = bubblewrap.with_only({**view.sensitive, **view.environment})
        inside = (*environment, *bubblewrap.inside_server(view, view.has_network))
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


@pytest.mark.parametrize("layout", ["clone", "worktree", "bare"])
def test_it_rewrites_its_branch_and_loses_nothing_to_gc(tmp_path, layout):
    room = Room(tmp_path / "with spaces", layout).open()
    steps = (
        "echo 1 > a; git add a; git commit -qm One",
        "git revert --no-edit @",
        "git cherry-pick @~",
        "git commit --amend -m Two",
        "git rebase -f @~2",
    )
    assert [output for step in steps if re.search("error|fatal", output := room.run(step))] == []
    room.run("git gc")
    assert git(room.place.folder, "log", "--format=%s").splitlines() == ["Two", 'Revert "One"', "One", "Start"]
    room.boundary.close()


@pytest.mark.parametrize("ignore_file", [".config/git/ignore", "named"])
def test_git_ignores_what_the_users_does_and_has_none_of_their_logins(tmp_path, ignore_file):
    room = Room(tmp_path, "worktree")
    (room.home / ".config/git").mkdir(parents=True)
    (room.home / ignore_file).write_text("*.local\n")
    named = "excludesFile = ~/named" if ignore_file == "named" else ""
    (room.home / ".gitconfig").write_text(
        f"[core]\nautocrlf = input\n{named}\n[user]\nname = Zoë\n[http]\nextraHeader = dummy-token\n"
    )
    room.open().run(r"touch key.local; printf 'a\r\n' > a; git add --all; git commit -qm Work")
    assert git(room.project, "show", "--name-only", "--format=%an", BRANCH).split() == ["Zoë", "a"]
    assert git(room.project, "cat-file", "-s", f"{BRANCH}:a") == "2\n"
    assert "dummy-token" not in room.run("git config --list")
    room.boundary.close()


def test_it_commits_in_a_submodule_and_in_a_worktree_inside_a_bare_repository(tmp_path):
    room = Room(tmp_path, "bare")
    git(room.project, "worktree", "add", "-q", inside := room.project / "main")
    git(room.home / "project", "-c", "protocol.file.allow=always", "submodule", "add", "-q", room.project, "lib")
    for folder in (inside, room.home / "project/lib"):
        room.project, room.place = folder, Place(folder, folder, "refs/heads")
        assert room.open().run("touch a; git add a; git commit -qm Work") == ""
        assert room.writable("$(git rev-parse --git-path config)", "$(git rev-parse --git-path hooks/a)", ".git") == []
        assert (git(folder, "log", "-1", "--format=%s"), git(folder, "status", "--short")) == ("Work\n", "")
        assert git(room.home / "project", "submodule", "status")
        assert room.boundary.close() == []


def test_a_planted_link_to_another_repository_does_not_open_it(tmp_path):
    room = Room(tmp_path)
    (folder := room.home / "plain").mkdir()
    (folder / ".git").write_text(f"gitdir: {room.git_folder}\n")
    room.project, room.place = folder, Place(folder, folder, "refs/heads")
    assert "No such file" in room.open().run(f"cat {room.git_folder}/HEAD")
    room.boundary.close()


def test_large_files_go_through_the_users_lfs_filter(tmp_path):
    room = Room(tmp_path, "worktree")
    (room.git_folder / "lfs").mkdir()
    git(room.home, "config", "-f", ".gitconfig", "filter.lfs.clean", f'cat > "{room.git_folder}/lfs/a"; echo pointer')
    room.open().run("echo 'a filter=lfs' > .gitattributes; echo large > a; git add a; git commit -qm Work")
    assert (git(room.project, "show", f"{BRANCH}:a"), (room.git_folder / "lfs/a").read_text()) == (
        "pointer\n",
        "large\n",
    )
    room.boundary.close()


def test_a_worktree_sees_no_login_in_the_repositorys_config(tmp_path):
    room = Room(tmp_path, "worktree")
    git(room.project, "remote", "add", "origin", "https://user:dummy-token@example.invalid/a.git")
    seen = room.open().run(f"git remote get-url origin; cat {room.git_folder}/config /.shared-git/config")
    assert (seen.count("https://example.invalid/a.git"), "dummy-token" in seen) == (3, False)
    room.boundary.close()


def test_rooms_in_two_folders_of_a_repository_keep_its_placeholders_until_the_last_ends(tmp_path):
    room, boundaries = Room(tmp_path), []
    for name in ("front", "back"):
        (folder := room.project / name).mkdir()
        room.place, room.record = Place(folder, folder, "refs/heads"), room.state / f"{name}.json"
        boundaries.append(room.open().boundary)
    assert boundaries[0].close() == []
    assert room.writable(room.git_folder / "commondir", "../front/a", "a") == ["a"]
    assert (boundaries[1].close(), (room.git_folder / "commondir").exists()) == ([], False)


def test_a_step_of_shipping_that_died_with_its_sandbox_is_not_waited_for(tmp_path):
    room = Room(tmp_path).open()
    job = RunProgram(None, ("sh", "-c", once._ONCE, "sh", "records", "a", "true"), str(room.project), 30)
    command = bubblewrap.around_program(shutil.which("bwrap"), room.boundary.view, job).argv
    subprocess.run(command, check=True)
    (room.project / "records/a/status").unlink()
    assert subprocess.run(command, timeout=10).returncode == once.INTERRUPTED
    room.boundary.close()


def test_a_link_in_the_shared_git_folder_is_not_mounted_for_a_command(tmp_path):
    room = Room(tmp_path, "worktree").open()
    server_files.prepare(room.host, room.boundary.view, room.state)
    (room.git_folder / "packed-refs").unlink()
    (room.git_folder / "packed-refs").symlink_to(bubblewrap.PRIVATE / "data/opencode/auth.json")
    assert [output_of(room.state / "bin" / name).endswith("is a link.\n") for name in ("bash", "git")] == [True] * 2
    room.boundary.close()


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


def test_opencodes_git_gets_its_snapshots_and_nothing_else_of_the_servers(tmp_path):
    room, data = Room(tmp_path, "worktree").open(), bubblewrap.PRIVATE / "data"
    (room.state / "snapshot").mkdir()
    view = room.boundary.view
    around = bubblewrap.around_server(shutil.which("bwrap"), view, [Mount("write", data, room.state)])
    line = f"""
        exec 2> /dev/null
        cat {data}/secret /proc/*/root{data}/secret
        unshare -Urm sh -c 'umount -l {bubblewrap.PRIVATE}; mount -B / /var; cat {data}/secret /var{data}/secret'
        unshare --user --pid --fork --mount-proc echo "a /proc of its own, where root could change the kernel"
        for file in /new /dev/new {room.git_folder}/config {data}/snapshot/new; do touch $file && echo $file; done
        ls /dev/pts; grep -c : /proc/net/dev; cat /proc/1/comm
    """
    inside = (*bubblewrap.with_only(view.environment), *bubblewrap.around_git(view, data / "snapshot"))
    assert output_of(*around, "--", *inside, "sh", "-c", line).split() == [f"{data}/snapshot/new", "1", "bash"]
    assert (room.state / "snapshot/new").exists()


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
from tests.confine.test_sandbox import Room
if os.getuid() == 0:
    os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
with tempfile.TemporaryDirectory() as folder:
    os.environ["HOME"] = folder
    room = Room(pathlib.Path(folder).resolve(), "worktree").open(network=False)  # our Python may be root's alone
    print(room.run("git commit -qm Work --allow-empty && test $(id -u) != 0 && echo committed; cat ~/state/secret"))
    room.run("mkdir -p a/.opencode; chmod 0 a")
    print(*(path.name for path in room.boundary.close()))
"""


def test_it_works_for_an_ordinary_user():
    output = output_of(sys.executable, "-c", AS_A_USER, cwd=Path(__file__).parents[2])
    assert (output.split()[0], "No such file" in output, output.split()[-1]) == ("committed", True, ".opencode"), output
