"""What doctor makes of the real git's and the real shell's answers."""

import os
import pwd
import shlex
import shutil
import subprocess

import pytest

from band_opencode.cli.doctor import abilities, repository
from band_opencode.core.jobs import RunProgram
from band_opencode.core.policy import Policy
from band_opencode.opencode.process import programs
from tests.support.world import git


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Git is kept from guessing an address from the host's name."""
    monkeypatch.setenv("LOGNAME", "an-operator")
    (tmp_path / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}


@pytest.fixture
def project(tmp_path):
    git(tmp_path, "init", "-q", "it's a project")
    return tmp_path / "it's a project"


def runner(directory, environment):
    return lambda argv: programs.run(RunProgram(None, tuple(argv), str(directory), 30), environment)


async def problems(directory, environment, **keys):
    found = repository.examine(runner(directory, environment), str(directory), [Policy(directory=".", **keys)])
    return {f"{each.status} {each.check}": each.detail async for each in found if each.status != "ok"}


def apply_fix(detail, environment):
    for command in detail.partition("Run: ")[2].split(" && "):
        subprocess.run(shlex.split(command)[4:], env=environment, check=True)  # without `sudo -H -u NAME`


async def test_the_fixes_for_ownership_and_identity_work(project, environment):
    environment["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "1"
    apply_fix((await problems(project, environment))["fail git"], environment)
    assert await problems(project, environment, confine=True) == {}
    apply_fix((await problems(project, environment))["warn git"], environment)
    assert await problems(project, environment) == {}
    assert [path.name for path in project.iterdir()] == [".git"]


async def test_the_operator_is_not_told_to_take_the_agents_name(project, environment, monkeypatch):
    monkeypatch.setenv("LOGNAME", pwd.getpwuid(os.geteuid()).pw_name)
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    assert 'Run: git config --global user.name "YOUR NAME"' in (await problems(project, environment))["warn git"]
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(project))  # as under `doctor --service`
    assert "user.name band-opencode" in (await problems(project, environment))["warn git"]


async def test_a_folder_that_cannot_be_written_fails_unless_the_agent_only_reads(environment):
    assert "cannot write in /proc" in (await problems("/proc", environment))["fail writing"]
    assert list(await problems("/proc", environment, approval_mode="auto_decline")) == ["warn writing"]


async def test_missing_programs_are_named(project, environment, tmp_path):
    for name in ("sh", "env", "id", "mktemp", "rm"):
        (tmp_path / name).symlink_to(shutil.which(name))
    environment["PATH"] = str(tmp_path)
    assert "apt install git" in (await problems(project, environment))["warn git"]
    assert list(await problems(project, environment, isolation="worktree")) == ["fail git"]
    assert "apt install ripgrep" in (await abilities.ripgrep(runner(project, environment))).detail

    fetched = tmp_path / ".cache/opencode/bin/rg"
    fetched.parent.mkdir(parents=True)
    fetched.touch(0o755)
    assert (await abilities.ripgrep(runner(project, environment))).status == "ok"


async def test_a_git_that_is_too_old_fails(project, environment, tmp_path):
    (tmp_path / "git").write_text('#!/bin/sh\necho "git version 2.30.2"\n')
    (tmp_path / "git").chmod(0o755)
    environment["PATH"] = f"{tmp_path}:{environment['PATH']}"
    assert "I need 2.31 or newer" in (await problems(project, environment))["fail git"]
