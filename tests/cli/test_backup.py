"""`backup` and `restore` with the real git, on a room that is written by hand. `tests/e2e` has the conversations."""

import asyncio
import io
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from band_opencode.cli.backup.archive import MANIFEST
from band_opencode.core.effects import Post, Remember
from band_opencode.core.model.chat import Person
from band_opencode.core.model.requests import BandMessage, FromSend, Request
from band_opencode.core.model.schedules import Schedule, ScheduledWork
from band_opencode.core.model.worktrees import Folder, Worktree
from band_opencode.core.output.posts import Say
from band_opencode.core.state import RoomState, Session, Task, Turn
from band_opencode.store.journal import Journal
from band_opencode.store.locks import lock_state
from tests.support.remote import Remote, commit, hook
from tests.support.world import git

KEY, BRANCH = "band-key-0123456789", "band/coder-room/work"
WITH_UNITS_IN_THE_FOLDER = """
import pathlib, sys
from band_opencode.cli import install, main
install.SYSTEM_UNITS = pathlib.Path("units")
sys.exit(main(sys.argv[1:]))
"""


class Host:
    def __init__(self, folder, home):
        self.folder, self.home, self.project = folder, home, folder / "project"
        self.remote, self.file = Remote(self), folder / "backup.tar.gz"
        self.state_dir = home / ".local/state/band-opencode"
        self.tree = home / ".local/share/band-opencode/worktrees/coder-room-1"
        git(self.project, "worktree", "add", "-qb", BRANCH, self.tree)
        commit(self.tree, {"committed": "one"})
        (self.tree / "open").write_text("two")
        worktree = Worktree(str(self.tree), BRANCH, str(self.tree), str(self.project), folder=Folder.READY)
        self.room = RoomState(title="Login", tasks=[Task(1, worktree=worktree)])
        self.configure()
        self.store()

    def configure(self):
        (config := self.home / ".config/band-opencode/config.toml").parent.mkdir(parents=True)
        config.touch(0o600)
        config.write_text(f'[agents.coder]\napi_key = "{KEY}"\ndirectory = "{self.project}"\nisolation = "worktree"')

    def journal(self):
        self.state_dir.mkdir(parents=True, exist_ok=True)
        return closing(Journal(self.state_dir / "coder.sqlite3"))

    def store(self, *effects):
        with self.journal() as journal:
            journal.commit("room", self.room, [], effects, 0)

    def start_afresh(self):
        shutil.rmtree(self.home)
        self.project = self.folder / "clone"
        git(self.folder, "clone", "-q", "--single-branch", "--no-local", self.remote.bare, self.project)
        self.configure()

    def files(self):
        return git(self.project, "ls-tree", "-r", "--name-only", BRANCH).split()

    def everything(self):
        paths = (path for top in (self.project, self.tree) for path in top.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths}


@pytest.fixture
def host(tmp_path, home, monkeypatch):
    monkeypatch.setattr("band_opencode.cli.install.SYSTEM_UNITS", tmp_path / "units")
    return Host(tmp_path, home)


async def test_it_runs_and_changes_nothing_of_the_models_and_follows_no_link(host, cli):
    trace = host.folder / "ran"
    program = hook(host.project / ".git", "reference-transaction", f"touch {trace}")
    for key in ("filter.own.clean", "core.fsmonitor"):
        git(host.project, "config", key, program)
    (host.tree / ".gitattributes").write_text("* filter=own")
    (host.tree / "link").symlink_to(host.home / ".config/band-opencode/config.toml")
    for name in ("node_modules/left/index.js", "local/ignored"):
        (host.tree / name).parent.mkdir(parents=True)
        (host.tree / name).touch()
    before = host.everything()
    assert (await cli("backup", host.file)).code == 0
    assert (host.everything() == before, trace.exists(), host.file.stat().st_mode & 0o777) == (True, False, 0o600)
    host.start_afresh()
    assert (await cli("restore", host.file)).code == 0
    assert host.files() == [".gitattributes", ".gitignore", "committed", "link", "notes.txt", "open"]
    assert git(host.project, "show", f"{BRANCH}:link").endswith("config.toml")


async def test_what_it_cannot_reach_is_named_both_times_and_the_rest_is_saved(host, cli):
    commit(host.tree, {"film": f"oid sha256:{'0' * 64}\n"})
    (host.tree / "notes.txt").write_text(KEY)
    for name, text in (("id_rsa", "private"), ("debug.log", KEY), ("staged", "three")):
        (host.tree / name).write_text(text)
    git(host.tree, "add", "--all")
    git(host.tree, "init", "-q", "inner")
    host.room.tasks[0].session = Session("ses_lost", str(host.tree))
    host.store()
    saved = await cli("backup", host.file)
    host.start_afresh()
    for outcome in (saved, await cli("restore", host.file)):
        assert outcome.code == 4
        assert all(words in outcome.err for words in ("ses_lost", "inner/", "LFS", "notes.txt, which holds one"))
    assert host.files() == [".gitignore", "committed", "film", "notes.txt", "open", "staged"]
    assert git(host.project, "show", f"{BRANCH}:notes.txt") == "one\n"


async def test_an_unreadable_file_or_folder_is_named_and_costs_nothing_else(host, cli):
    (host.tree / "pg.out").touch(0)
    (host.tree / "data").mkdir(0)
    as_anyone = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    command = [*(as_anyone if os.geteuid() == 0 else []), sys.executable, "-c", WITH_UNITS_IN_THE_FOLDER]
    saved = await asyncio.to_thread(
        subprocess.run, [*command, "backup", host.file], cwd=host.folder, capture_output=True, text=True
    )
    (host.tree / "data").chmod(0o700)
    assert saved.returncode == 4, saved.stderr
    assert all(f"{name}, which cannot be read" in saved.stderr for name in ("pg.out", "data/"))
    host.start_afresh()
    await cli("restore", host.file)
    assert host.files() == [".gitignore", "committed", "notes.txt", "open"]


async def test_one_agents_missing_key_and_damaged_state_cost_the_other_nothing(host, cli, monkeypatch):
    keys = {"band": KEY, "aws": "aws/0123456789", "forge": "forge-0123456789"}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["aws"])
    for name, key in keys.items():
        (host.tree / name).write_text(f"{key}\n")
    with (host.home / ".config/band-opencode/config.toml").open("a") as config:
        config.write(f'\n[agents.other]\napi_key_env = "UNSET_KEY"\ndirectory = "{host.project}"\n')
        config.write(f'forge.token_file = "{host.tree}/forge"')
    (damaged := host.state_dir / "other.sqlite3").write_bytes((host.state_dir / "coder.sqlite3").read_bytes()[:5000])
    assert ((await cli("backup", "--agent", "other", host.file)).code, host.file.exists()) == (1, False)
    saved = await cli("backup", host.file)
    assert (saved.code, "1 agent, 1 room and the work of 1 task" in saved.out) == (4, True)
    for words in (str(damaged), "the key of agent other is not set", *(f"{name}, which holds one" for name in keys)):
        assert words in saved.err


async def test_a_branch_with_a_key_in_a_commit_is_left_out(host, cli):
    commit(host.tree, {"key": KEY})
    saved = await cli("backup", host.file)
    with tarfile.open(host.file) as tar:
        assert (saved.code, tar.getnames()) == (4, [MANIFEST, "coder.sqlite3"])
    assert f"commit {git(host.tree, 'rev-parse', 'HEAD')[:12]} holds one of your keys" in saved.err
    await cli("restore", "--force", host.file)
    with host.journal() as journal:
        assert (journal.load("room").task.worktree.folder, (host.tree / "open").exists()) == (Folder.READY, True)


async def test_a_key_that_the_remote_has_counts_only_in_what_a_commit_adds(host, cli):
    host.remote.push({"compose.yml": f"password: {KEY}\nimage: 15\n"})
    git(host.tree, "pull", "-q", "--no-rebase", "--no-edit", "origin", "main")
    commit(host.tree, {"compose.yml": f"password: {KEY}\nimage: 16\n"})
    assert (await cli("backup", host.file)).code == 0
    git(host.tree, "commit", "-q", "--allow-empty", "-m", f"Use {KEY}")
    assert "holds one of your keys" in (await cli("backup", "--force", host.file)).err


async def test_no_stale_branch_second_remote_or_password_in_a_name_costs_the_work(host, cli, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "coder-room")
    git(host.project, "update-ref", "refs/remotes/origin/feature", BRANCH)
    git(host.project, "remote", "add", "old", host.folder / "old.git")
    git(host.project, "update-ref", "refs/remotes/old/HEAD", BRANCH)
    (host.tree / "id_rsa").write_text("private")
    assert "id_rsa, which is a file for secrets" in (await cli("backup", host.file)).err
    host.start_afresh()
    await cli("restore", host.file)
    assert host.files() == [".gitignore", "committed", "notes.txt", "open"]


async def test_a_pushed_branch_comes_back_though_the_remote_has_deleted_it(host, cli):
    git(host.project, "update-ref", f"refs/remotes/origin/{BRANCH}", BRANCH)
    await cli("backup", host.file)
    host.start_afresh()
    assert (await cli("restore", host.file)).code == 0
    assert git(host.project, "rev-parse", f"origin/{BRANCH}") == git(host.project, "rev-parse", f"{BRANCH}~")


async def test_nothing_is_overwritten_unasked_and_force_sets_work_aside(host, cli):
    await cli("backup", host.file)
    assert "--force" in (await cli("backup", host.file)).err
    assert f"in {host.folder}/absent: No such file" in (await cli("backup", host.folder / "absent/file")).err
    commit(host.tree, {"later": "three"})
    (host.tree / "latest").touch()
    before = host.everything()
    refused = await cli("restore", host.file)
    assert (refused.code, host.everything() == before) == (1, True)
    assert all(words in refused.err for words in ("coder.sqlite3", "at another commit", f"the folder {host.tree}"))
    with lock_state(host.state_dir, "coder"):
        assert "already running" in (await cli("restore", "--force", host.file)).err

    assert (await cli("restore", "--force", host.file)).code == 0
    assert host.files() == [".gitignore", "committed", "notes.txt", "open"]
    assert [path.name for path in host.tree.parent.glob("*.before-restore-*/late*t")] == ["latest"]
    assert not list(host.tree.parent.glob("*.before-restore-*/.git"))  # a commit there would land on the task's branch
    assert git(host.project, "log", "--format=%s", f"--branches={BRANCH}.before-restore-*", "--", "later")
    git(host.project, "worktree", "add", "-q", host.folder / "again", BRANCH)  # no other folder has it


async def test_a_session_with_no_worktree_and_a_reviewers_follow_their_folders(host, cli):
    borrowed = Task(3, session=Session("ses_3", f"{host.tree}/sub"), borrowed_folder=str(host.tree))
    host.room.tasks += [Task(2, session=Session("ses_2", str(host.project))), borrowed]
    host.store()
    await cli("backup", host.file)
    host.start_afresh()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(host.folder / "data"))
        await cli("restore", host.file)
    with host.journal() as journal:
        _, plain, borrowed = journal.load("room").tasks
    tree = str(host.folder / "data/band-opencode/worktrees/coder-room-1")
    assert plain.session.directory == str(host.project)
    assert (borrowed.borrowed_folder, borrowed.session.directory) == (tree, f"{tree}/sub")


async def test_a_clone_that_lacks_the_base_is_refused(host, cli):
    await cli("backup", host.file)
    host.start_afresh()
    shutil.rmtree(host.project)
    git(host.folder, "init", "-q", host.project)
    refused = await cli("restore", host.file)
    assert (refused.code, "prerequisite" in refused.err, list(host.state_dir.glob("*.sqlite3"))) == (1, True, [])


async def test_a_branch_that_cannot_be_written_stops_the_restore_and_a_second_try_needs_no_force(host, cli):
    await cli("backup", host.file)
    host.start_afresh()
    git(host.project, "branch", "band")
    assert "Nothing was changed" in (await cli("restore", host.file)).err
    assert "the work of 0 tasks" in (await cli("restore", "--force", host.file)).out
    shutil.rmtree(host.state_dir)
    git(host.project, "branch", "-D", "band")
    (logs := host.project / ".git/logs/refs/heads/band").touch()  # git finds this only when it writes
    assert "stopped before it wrote any state" in (await cli("restore", host.file)).err
    logs.unlink()
    assert ((await cli("restore", host.file)).code, "open" in host.files()) == (0, True)


async def test_open_work_is_named_and_not_repeated(host, cli):
    olive = Person("olive", "Olive", "olive", False)
    begun, waiting = (Request(id, BandMessage(), olive, f"the {id} one", 1) for id in ("begun", "waiting"))
    host.room.turn = Turn(1, begun, 1, [])
    host.room.queue = [waiting, Request("job", FromSend(), olive, "deploy", 2)]
    for name, cron in (("once", None), ("daily", "0 3 * * *")):
        host.room.schedules.append(Schedule(name, ScheduledWork("tidy", cron), olive, 5, "UTC"))
    host.store(Remember("begun"), Remember("waiting"), Post("room", Say("Done.", ("olive",))))
    await cli("backup", host.file)
    host.start_afresh()
    said = (await cli("restore", host.file)).out
    assert all(words in said for words in ("the begun one", "deploy", "1 unsent post", "once", "daily"))
    with host.journal() as journal:
        room = journal.load("room")
        assert (room.has_work, journal.outbox.total()) == (False, 1)  # the notice
        assert ("begun" in journal, "waiting" in journal) == (True, False)  # only Band can bring the second back
    assert [(each.is_paused, each.next_at > 5) for each in room.schedules] == [(True, False), (False, True)]


def with_a_member(name, content=b"", type=tarfile.REGTYPE):
    def damage(path):
        member = tarfile.TarInfo(name)
        member.type, member.size, member.linkname = type, len(content), "../outside"
        with tarfile.open(path, "w:gz") as tar:
            tar.addfile(member, io.BytesIO(content))

    return damage


async def test_a_bad_archive_is_refused_before_anything_is_written(host, cli):
    await cli("backup", host.file)
    good = host.file.read_bytes()
    host.start_afresh()
    for damage, words in [
        (lambda path: path.write_bytes(good[:-5]), "is damaged"),
        (lambda path: path.write_bytes(good[:500] + bytes([good[500] ^ 1]) + good[501:]), "is damaged"),
        (lambda path: path.write_text("a letter"), "is no backup"),
        (with_a_member("photo.jpg"), "no manifest"),
        (with_a_member("../outside"), "../outside"),
        (with_a_member("coder.sqlite3", type=tarfile.SYMTYPE), "it holds 'coder.sqlite3'"),
        (with_a_member(MANIFEST, b'{"format": 2}'), "newer"),
        (with_a_member(MANIFEST, b'{"format": 1, "made_at": 1, "agents": {"coder": {}}}'), "lacks coder.sqlite3"),
        (with_a_member(MANIFEST, b'{"format": 1, "made_at": 1, "agents": {"../coder": {}}}'), "is damaged"),
        (Path.unlink, "No such file"),
    ]:
        damage(host.file)
        refused = await cli("restore", "--force", host.file)
        assert (refused.code, words in refused.err, host.state_dir.exists()) == (1, True, False), refused.err


async def test_a_worktree_that_would_be_elsewhere_is_refused(host, cli):
    task = host.room.tasks[0]
    task.worktree = replace(task.worktree, path="/trees/..", directory="/trees/..")
    host.store()
    await cli("backup", host.file)
    assert "no place for a worktree" in (await cli("restore", "--force", host.file)).err
