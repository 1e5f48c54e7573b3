"""What doctor makes of a base, a remote and a check, with the real git and the real bubblewrap."""

import os
from functools import partial
from types import SimpleNamespace

import pytest

from band_opencode.cli.doctor import branches, delivery
from band_opencode.cli.doctor.visit import Use
from band_opencode.confine.view import Host
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.git.running import Git
from band_opencode.opencode.process import programs
from tests.support.raw_http import RawServer, response
from tests.support.remote import Remote, commit, hook
from tests.support.world import git

MAKEFILE = "green:\n\ttest -e notes.txt\nred:\n\tfalse\ntypo:\n\tpytets\n"


@pytest.fixture
def remote(tmp_path):
    remote = Remote(SimpleNamespace(folder=tmp_path, project=tmp_path / "it's a project"))
    remote.push({"Makefile": MAKEFILE, "inner/file": ""})  # so only the fetched base has them
    return remote


@pytest.fixture
def examine(remote, tmp_path):
    """Returns what is not well, as {check: detail}. What is well is kept in `examine.passed`."""
    (home := tmp_path / "home").mkdir()
    host = Host({"PATH": os.environ["PATH"], "HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"}, home, ())

    async def examine(ships=True, **keys):
        policy = Policy(**{"directory": str(remote.project), "isolation": "worktree"} | keys)
        run = partial(programs.run, environment=host.environment)
        uses = [Use(None, policy, False), Use(None, policy, ships)]
        found = [each async for each in branches.examine(uses, run, Secrets(), host if policy.is_confined else None)]
        assert list(home.glob(".local/share/band-opencode/worktrees/*")) == []
        assert sum(each.check == "base" for each in found) <= 1 + len(policy.projects)
        examine.passed = {each.check: each.detail for each in found if each.status == "ok"}
        return {f"{each.status} {each.check}": each.detail for each in found if each.status in ("warn", "fail")}

    return examine


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("confine", [False, True])
async def test_a_sound_project_passes_and_neither_it_nor_its_remote_changes(examine, remote, tmp_path, confine):
    remote.add_submodule()
    (remote.project / ".env").write_text("A=1")
    hook(remote.project / ".git", "pre-push", "exit 1")
    hook(remote.bare, "pre-receive", "touch ran; exit 1")
    git(remote.project, "fetch", "-q", "--no-auto-gc")  # which would leave a lock there for a moment
    before = contents(remote.project, remote.bare)
    setup = "git config core.hooksPath elsewhere && touch deps"
    sees_outside = f"test {'!' * confine} -e {remote.bare}"
    check = f"make green && ls deps .env lib/lib.txt && git log origin/main && {sees_outside}"

    assert await examine(confine=confine, worktree_copy=[".env"], worktree_setup=setup, check_command=check) == {}
    assert list(examine.passed) == ["base", "push", "worktree", "check", "commit"]
    assert "passes on origin/main" in examine.passed["check"]
    assert contents(remote.project, remote.bare) == before


@pytest.mark.parametrize(
    ("keys", "check", "words"),
    [
        ({"worktree_base": "origin/mian"}, "fail base", "could not fetch `origin/mian`"),
        ({"worktree_base": "mian"}, "fail base", "Git knows no `mian`"),
        ({"worktree_copy": [".env"]}, "fail worktree", ".env does not exist"),
        ({"worktree_setup": "make dpes", "check_command": "false"}, "fail worktree", "dpes"),
        ({"check_command": "pytets -q"}, "fail check", "pytets"),
        ({"check_command": "make gren"}, "fail check", "No rule to make target"),
        ({"check_command": "make typo"}, "fail check", "pytets"),
        ({"check_command": "python3 -m pytets"}, "fail check", "No module named"),
        ({"check_command": "echo 'unclosed"}, "fail check", "Correct check_command"),
        ({"check_command": "make red"}, "warn check", "already fails on origin/main"),
        ({"check_command": "make gren", "confine": True}, "fail check", "confine_read"),
        ({"ship_command": "GH_HOST=a.example ghh pr create"}, "fail ship_command", "`ghh` is not found"),
        ({"ship_command": "echo 'unclosed"}, "fail ship_command", "cannot read"),
        ({"projects": {"other": "/absent"}}, "fail directory", "/absent"),
    ],
)
async def test_each_mistake_is_one_finding(examine, keys, check, words):
    problems = await examine(ships=False, **keys)
    assert (list(problems), words in problems[check]) == ([check], True)


@pytest.mark.parametrize(
    ("pre_commit", "check", "words"),
    [
        ("exec lint-stagde", "fail commit", "lint-stagde"),
        ("git push origin HEAD; echo Nope; false", "warn commit", "Nope"),
    ],
)
async def test_a_hook_that_refuses_every_commit_is_found(examine, remote, pre_commit, check, words):
    hook(remote.project / ".git", "pre-commit", pre_commit)
    problems = await examine()
    assert (list(problems), words in problems[check], remote.branches) == ([check], True, [])


async def test_unpushed_commits_a_branch_in_the_way_and_a_bad_key_matter_where_a_job_ships(examine, remote):
    commit(remote.project, {"private": "not for the remote"})
    git(remote.bare, "branch", "band", "main")
    for key, value in {"commit.gpgsign": "true", "gpg.format": "ssh", "user.signingkey": "/absent"}.items():
        git(remote.project, "config", key, value)
    git(remote.project, "config", "user.name", "Ana")
    git(remote.project, "config", "user.email", "ana@example.invalid")
    problems = await examine()
    assert list(problems) == ["warn base", "fail push", "fail commit"]
    assert "named `band`" in problems["fail push"] and "/absent" in problems["fail commit"]
    assert list(await examine(ships=False)) == ["warn push"]


async def test_a_valid_ship_command_passes_and_is_not_run(tmp_path):
    shell = Git(partial(programs.run, environment=os.environ), str(tmp_path), is_trusted=True)
    policy, worktree = Policy(directory=str(tmp_path)), Worktree(str(tmp_path), "band/a/b", str(tmp_path))
    for command in (
        "touch ran",
        "A=$(echo one two) touch ran",
        "PATH=/opt/bin gh-there",
        "if true; then touch ran; fi",
        "(cd . && touch ran)",
        "publish () { touch ran; }; publish",
        '"$HOME/bin/publish"',
        "2>/dev/null touch ran",
        "# a comment\ntouch ran",
        "absent-here || touch ran",
    ):
        assert (await delivery.ship_command(shell, policy, worktree, command)).status == "ok", command
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("confine", [False, True])
@pytest.mark.parametrize("step", ["worktree_setup", "check_command"])
async def test_a_failures_output_hides_the_projects_secrets(examine, remote, step, confine):
    (remote.project / ".git/info/exclude").write_text(".env\n")
    (remote.project / "inner").mkdir()
    (remote.project / ".env").write_text(f"API_KEY={'long-one-' * 60}\nDB_PASSWORD=at-the-top\n")
    (remote.project / "inner/.env").write_text("TOKEN=in-a-folder\n")
    command = "echo SECRET=made-$((6 * 7))-here > .env.local; cat .env inner/.env .env.local; false"

    keys = {"confine": confine, "worktree_copy": [".env", "inner/.env"], step: command}
    (detail,) = (await examine(ships=False, **keys)).values()
    assert "API_KEY=[secret] DB_PASSWORD=[secret] TOKEN=[secret] SECRET=[secret]" in detail


async def test_a_folder_inside_a_repository_is_checked_in_its_place(examine, remote):
    git(remote.project, "pull", "-q")
    assert await examine(directory=str(remote.project / "inner"), check_command="test -e file") == {}


async def test_what_takes_too_long_is_stopped_and_said_to_be_untried(examine, monkeypatch):
    monkeypatch.setattr("band_opencode.cli.doctor.rehearsal.STEP_TIMEOUT_S", 1.5)
    assert await examine(ships=False, check_command="sleep 600") == {}
    assert "may yet fail" in examine.passed["check"]
    problems = await examine(worktree_setup="sleep 600", check_command="false")
    assert (list(problems), "check_command were not tried" in problems["warn worktree"]) == (["warn worktree"], True)


async def test_no_remote_fails_only_where_a_job_ships(examine, remote):
    git(remote.project, "remote", "remove", "origin")
    assert await examine(ships=False) == {}
    assert "git remote add" in (await examine())["fail push"]


async def test_a_remote_that_only_lets_us_read_is_found_in_any_project(examine, remote):
    keys = {"projects": {"other": str(remote.colleague)}}
    async with RawServer({"/app.git/info/refs": response(403)}) as forge:
        address = forge.url.replace("//", "//bot:a-password@")
        git(remote.colleague, "remote", "set-url", "--push", "origin", f"{address}/app.git")
        detail = (await examine(**keys))["fail push"]
        assert list(await examine(ships=False, **keys)) == ["warn push"]
    assert str(remote.colleague) in detail and "403" in detail and "a-password" not in detail


async def test_a_remote_that_never_answers_has_a_deadline(examine, remote, monkeypatch):
    monkeypatch.setattr("band_opencode.cli.doctor.branches.REMOTE_TIMEOUT_S", 1.5)
    git(remote.project, "config", "remote.origin.receivepack", "sleep 600 #")
    assert "did not finish" in (await examine())["fail push"]
