"""The bridge's own git work, beside the real bubblewrap. No OpenCode is started."""

import shutil
import subprocess
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from band_opencode.confine import bubblewrap
from band_opencode.confine.boundary import Boundary
from band_opencode.confine.view import Host
from band_opencode.confine.work_folder import Place
from band_opencode.core import jobs
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.worktrees import Folder
from band_opencode.core.policy import Policy
from band_opencode.git import perform
from tests.support.remote import Remote, hook
from tests.support.world import git


class Project:
    """Runs git jobs as a confined room's host does."""

    def __init__(self, folder, **keys):
        self.path, self.state = folder / "project", folder / "state"
        self.remote = Remote(SimpleNamespace(folder=folder, project=self.path))
        self.host = Host({"PATH": "/usr/bin:/bin", "HOME": str(folder)}, folder, (self.state,))
        self.policy = Policy(directory=str(self.path), confine=True, worktree_base="origin/main", **keys)

    def boundary(self, place, name):
        (self.state / name).mkdir(parents=True, exist_ok=True)
        return closing(Boundary(self.host, self.policy, place, self.state / name / "turn.json"))

    async def run(self, job):
        if job.is_trusted:
            return finish(job, self.host.environment)
        with self.boundary(Place(Path(job.directory), Path(job.directory), self.branches), "programs") as boundary:
            return finish(bubblewrap.around_program(shutil.which("bwrap"), boundary.view, job), {})

    async def do(self, job, **fields):
        return await perform(job(session=None, policy=self.policy, **fields), self.run)

    async def new_worktree(self, owner):
        self.branches = None
        worktree = await self.do(jobs.PlanWorktree, owner=owner, title="work", number=0)
        await self.do(jobs.BuildWorktree, worktree=worktree)
        self.branches = f"refs/heads/band/{owner}"
        return replace(worktree, folder=Folder.READY)

    @contextmanager
    def undisturbed(self, place):
        """Another room's sandbox must keep every mount, and the view that would have it replaced at its next turn."""
        with self.boundary(place, "other") as boundary:
            count = "wc -l < /proc/self/mountinfo"
            job = jobs.RunProgram(None, ("sh", "-c", f"{count}; read line; {count}"), "/", 30)
            command = bubblewrap.around_program(shutil.which("bwrap"), boundary.view, job).argv
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sandbox:
                before = sandbox.stdout.readline()
                yield
                assert int(sandbox.communicate()[0]) == int(before)
            with self.boundary(place, "other") as later:
                assert later.view == boundary.view


def finish(job, environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(job.argv, cwd=job.directory, env={**environment, **job.environment}, **options)
    return jobs.Finished(done.returncode, done.stdout)


@pytest.mark.parametrize("other_room", ["clone", "worktree"])
async def test_a_worktrees_whole_life_leaves_another_rooms_sandbox_alone(tmp_path, other_room):
    project = Project(tmp_path)
    place = Place(project.path, project.path, "refs/heads")
    if other_room == "worktree":
        path = Path((await project.new_worktree("other")).path)
        place = Place(path, path, project.branches)
    project.remote.add_submodule()
    settings = {
        "remote.mirror.url": "https://user:dummy-token@example.invalid/a.git",  # so a worktree has the config mounted
        "fetch.unpackLimit": "1",  # with the next, a fetch makes a `gc` due
        "gc.autoPackLimit": "1",
        "gc.autoDetach": "false",
    }
    for setting in settings.items():
        git(project.path, "config", *setting)
    git(project.path, "repack", "-q")

    with project.undisturbed(place):
        worktree = await project.new_worktree("coder")
        assert Path(worktree.path, "lib/lib.txt").exists()
        Path(worktree.path, "new").touch()
        shipment = await project.do(jobs.Commit, worktree=worktree, attempt="1", message="Work", author="coder")
        await project.do(jobs.Push, worktree=worktree, shipment=shipment)
        await project.do(jobs.RemoveWorktree, worktree=worktree, open_work="refuse")
    assert (project.remote.subjects(worktree.branch), Path(worktree.path).exists()) == (["Work"], False)
    assert git(project.path, "branch", "--list", worktree.branch) == ""


async def test_a_protected_file_that_git_could_not_update_is_not_shipped_as_it_was(tmp_path):
    project = Project(tmp_path)
    project.remote.add_submodule()
    project.remote.push({"opencode.json": "{}"})
    worktree = await project.new_worktree("coder")
    Path(worktree.path, "opencode.json").write_text('{"changed": "from outside"}')
    git(worktree.path, "commit", "-qam", "From outside")
    removed = await project.do(jobs.RemoveWorktree, worktree=worktree, open_work="commit")
    await project.do(jobs.BuildWorktree, worktree=removed.worktree)
    Path(worktree.path, "new").touch()
    await project.do(jobs.Commit, worktree=worktree, attempt="1", message="Work", author="coder")
    assert git(project.path, "show", "--format=", "--name-only", worktree.branch) == "new\n"


async def test_protected_files_that_the_base_changes_are_merged_and_never_undone(tmp_path):
    project = Project(tmp_path)
    project.remote.push({"opencode.json": "{}", ".opencode/agent/old.md": "old"})
    worktree = await project.new_worktree("coder")

    async def ship(name):
        Path(worktree.path, name).touch()
        shipment = await project.do(jobs.Commit, worktree=worktree, attempt=name, message=name, author="coder")
        shipment = await project.do(jobs.CatchUp, worktree=worktree, shipment=shipment, attempt=name, author="coder")
        await project.do(jobs.Push, worktree=worktree, shipment=shipment)
        return git(project.remote.bare, "diff", "--name-only", "main", worktree.branch).split()

    (project.remote.colleague / ".opencode/agent/old.md").unlink()
    project.remote.push({"opencode.json": '{"a": 1}', "sub/opencode.json": "{}", "theirs": ""})
    assert (await ship("one"), await ship("two")) == (["one"], ["one", "two"])

    git(project.remote.colleague, "pull", "-q", "--squash", "origin", worktree.branch)
    project.remote.push({})
    project.remote.push({"opencode.json": '{"a": 2}'})
    reopened = await project.do(jobs.ReopenWorktree, worktree=worktree, author="coder")
    worktree = replace(worktree, branch=reopened.next_branch)
    assert await ship("three") == ["three"]


HUSKY = "git config core.hooksPath .husky/_ && mkdir -p .husky/_ && cp hook .husky/_/pre-commit"
PRE_COMMIT = 'cp hook "$(git rev-parse --git-common-dir)/hooks/pre-commit"'


@pytest.mark.parametrize(("installer", "hooks_path"), [(HUSKY, None), (HUSKY, ".husky/_"), (PRE_COMMIT, None)])
async def test_a_set_up_may_install_hooks_and_none_runs_outside(tmp_path, installer, hooks_path):
    write_hook = f"printf '#!/bin/sh\\ntouch {tmp_path}/ran' > hook && chmod +x hook"
    seen = "{ git log --format=%s; git remote get-url mirror; } > seen; git branch planted; echo kept > ~/.npm/a"
    project = Project(tmp_path, worktree_setup=f"{write_hook} && {installer} && {seen}")
    project.remote.push({".husky/pre-commit": "npm test\n"})
    git(project.path, "remote", "add", "mirror", "https://user:dummy-token@example.invalid/a.git")
    if hooks_path:  # as where the operator has run the installer too
        git(project.path, "config", "core.hooksPath", hooks_path)
    config = (project.path / ".git/config").read_text()

    path = Path((await project.new_worktree("coder")).path)
    assert (path / "seen").read_text() == "A colleague's change\n" * 2 + "https://example.invalid/a.git\n"
    for checkout in (path, project.path):
        git(checkout, "commit", "-qm", "Outside", "--allow-empty")
    assert ((tmp_path / "ran").exists(), (project.path / ".git/config").read_text()) == (False, config)
    assert (git(path, "branch", "--list", "planted"), list(project.state.glob("*/throwaway-*"))) == ("", [])
    later = await project.run(jobs.RunProgram(None, ("sh", "-c", f"cat ~/.npm/a; {installer}"), str(path), 30))
    assert (later.output.split()[0], "Read-only" in later.output) == ("kept", True)


async def test_a_global_hook_may_be_a_link_and_the_repositorys_setting_shows_no_folder(tmp_path):
    project = Project(tmp_path)
    path = (await project.new_worktree("coder")).path
    for name in ("dotfiles", "linked"):
        (tmp_path / name).mkdir()
    hook(tmp_path / "dotfiles", "pre-commit", "echo Hooked")
    (tmp_path / "linked/pre-commit").symlink_to("../dotfiles/hooks/pre-commit")
    (secret := tmp_path / "dotfiles/secret").write_text("dummy-secret")
    (tmp_path / ".gitconfig").write_text("[core]\nhooksPath = ~/linked\n")
    job = jobs.RunProgram(None, ("sh", "-c", f"git commit -q --allow-empty -m One; cat {secret} 2>&-"), path, 30)
    assert (await project.run(job)).output == "Hooked\n"
    git(project.path, "config", "core.hooksPath", secret.parent)
    assert (await project.run(job)).output == ""


@pytest.mark.parametrize("isolation", ["shared", "worktree"])
async def test_a_git_that_is_too_old_is_named(tmp_path, isolation):
    project = Project(tmp_path)
    (tmp_path / "git").write_text('#!/bin/sh\necho "git version 2.30.2"\n')
    (tmp_path / "git").chmod(0o755)
    project.host.environment["PATH"] = f"{tmp_path}:/usr/bin:/bin"
    with pytest.raises(Problem, match=r"Git 2\.30 is too old: I need 2\.31"):
        if isolation == "worktree":
            await project.new_worktree("coder")
        else:
            project.boundary(Place(project.path, project.path, "refs/heads"), "room")
