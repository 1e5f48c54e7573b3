"""A backup of a running daemon, restored onto another home and a fresh clone after the first are gone."""

import asyncio
import gzip
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from band_opencode.cli import main
from band_opencode.standins.model import Say
from band_opencode.standins.opencode import OpenCodeServer, opencode_environment
from tests.support.remote import COMMIT, ISOLATED, Remote, run
from tests.support.world import bash, git

pytestmark = pytest.mark.both_versions

LOGIN = "INSERT INTO credential (id, label, value, time_created, time_updated) VALUES (?, '', ?, 1, 1)"


def bytes_of(database):
    return b"".join(path.read_bytes() for path in database.parent.glob("opencode.db*"))


@pytest.fixture
def command(world, monkeypatch):
    async def command(*words):
        world.daemon.write_config()
        with monkeypatch.context() as patch:
            patch.setattr("band_opencode.cli.install.SYSTEM_UNITS", world.folder / "no-units")
            for name, value in world.daemon.environment.items():
                patch.setenv(name, value)
            return await asyncio.to_thread(main, [*map(str, words), "--config", str(world.daemon.config_path)])

    return command


@pytest.mark.parametrize("confine", [False, True], ids=["shared", "confined"])
async def test_work_goes_on_in_another_home_and_a_fresh_clone(world, command, confine):
    remote, file, home = Remote(world), world.folder / "backup.tar.gz", world.folder / "home"
    keys = {"confine": True, "confine_read": [Path(shutil.which("rg")).parent]} if confine else {}
    await world.prepare(own_opencode=True, **ISOLATED, **keys)
    if confine:
        await world.opencode.stop()
        world.config["defaults"]["runtime"] = "acp"  # so that it asks no shared server for the model
    else:
        await world.api("POST", "/api/session" if world.is_on_version_2 else "/session", {"title": "my own diary"})
    await world.start_again()
    chat = world.chat
    work = f"echo a > a; git add a; {COMMIT} commit -qm First; echo b > b; rm notes.txt; echo {world.agent.api_key}"
    await chat.ask("begin", bash(work), Say("Apples."))
    (worktree,) = home.glob(".local/share/band-opencode/worktrees/*")
    running = chat.say("carry on", bash("touch begun; sleep 600"), Say("Never."))
    await world.until((worktree / "begun").exists)
    (database,) = (world.daemon.state_dir if confine else home).rglob("opencode.db")
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("PRAGMA secure_delete = OFF")
        db.executemany(LOGIN, [("kept", '{"key": "a-live-login"}'), ("freed", '{"key": "a-freed-login"}')])
        db.execute("DELETE FROM credential WHERE id = 'freed'")

    assert confine or b"my own diary" in bytes_of(database)
    assert await command("backup", file) == 0
    assert await command("restore", "--force", file) == 78  # the daemon is running
    content = gzip.decompress(file.read_bytes())
    private = [world.agent.api_key, world.opencode.password, "a-live-login", "a-freed-login", "my own diary"]
    assert ([each for each in private if each.encode() in content], b"Apples." in content) == ([], True)

    await world.daemon.stop()
    await world.opencode.kill()
    for folder in (home, world.project, world.daemon.state_dir):
        shutil.rmtree(folder)
    home, clone = world.folder / "new-home", world.folder / "new-clone"
    git(world.folder, "clone", "-q", "--single-branch", "--no-local", remote.bare, clone)
    server = OpenCodeServer(home, world.model.base_url, path=world.path)
    world.config["defaults"]["directory"], world.config["opencode"]["base_url"] = clone, server.url
    world.daemon.environment |= opencode_environment(home, world.model.base_url, path=world.path)
    world.daemon.state_dir = home / "state"
    (auth := home / ".local/share/opencode/auth.json").parent.mkdir()
    auth.write_text('{"acme": {"type": "api", "key": "a-new-login"}}')
    try:
        if not confine:  # so there is a database to join, where a confined room's is made anew
            await server.start()
        assert await command("restore", file) == 0
        asked_before = len(world.model.requests)
        await world.start_again()
        assert "carry on" in (await chat.hears("restored from a backup", "error")).text
        await chat.settled(running)
        assert "begin" in await chat.command("/tasks")
        assert len(world.model.requests) == asked_before
        said = await run(chat, "git status --short; git log -1 --format=%s; pwd")
        assert said.split()[-8:-1] == ["D", "notes.txt", "??", "b", "??", "begun", "First"]
        assert str(home) in said
        assert "Apples." in str(world.model.requests[-1].messages)
        assert len(set(chat.session_ids())) == 1
        if confine and world.is_on_version_2:
            (database,) = home.rglob("opencode.db")
            assert b"a-new-login" in bytes_of(database)
        await chat.ask("/ship The rest")
        (branch,) = remote.branches
        assert remote.subjects(branch) == ["The rest", "First"]
        assert git(remote.bare, "ls-tree", "--name-only", branch).split() == [".gitignore", "a", "b", "begun"]
    finally:
        await server.stop()
