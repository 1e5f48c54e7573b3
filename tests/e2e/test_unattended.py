"""Every default of an unattended room at once, on a project with a toolchain, a registry and git hooks."""

import asyncio
import os
import sys

import pytest

from tests.confine.test_toolchains import BESIDE, build
from tests.e2e.test_confinement import results, together
from tests.support.remote import ISOLATED, Remote
from tests.support.site import Site
from tests.support.world import git

SETUP = "git config core.hooksPath .hooks && mkdir deps && curl -fsS $INDEX/package > deps/package && tool > deps/by"


async def doctor(daemon):
    command = (sys.executable, "-m", "band_opencode", "doctor", "--config", daemon.config_path)
    process = await asyncio.create_subprocess_exec(*command, env=daemon.environment, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode(), process.returncode


@pytest.mark.both_versions
async def test_a_worktree_is_set_up_worked_in_undone_and_shipped(world, tmp_path):
    remote, chat, home = Remote(world), world.chat, world.folder / "home"
    del world.config["defaults"]["confine"]
    (world.project / "Makefile").touch()
    (tmp_path / "package").write_text("fetched ")
    async with Site(tmp_path).serving() as registry:
        keys = {"network_allow": [f"localhost:{registry.port}"], "confine_env": ["INDEX", "XDG_DATA_HOME"]}
        await world.prepare(**ISOLATED, **keys, worktree_setup=SETUP, confine_memory_mb=256, ship_command="tool")
        build(home, {"kit/bin/tool": BESIDE, "kit/lib/data": "works"})
        world.daemon.environment |= {
            "PATH": f"{home}/kit/bin{os.pathsep}{world.daemon.environment['PATH']}",
            "INDEX": f"http://user:dummy-password@localhost:{registry.port}",
            "XDG_DATA_HOME": str(home / ".local/share"),
        }
        await world.start_again()
        report, exit_code = await doctor(world.daemon)
        assert (exit_code, "runs make" in report) == (0, True), report
        set_up, index, refused, hog = await results(
            chat,
            together(
                "cat deps/*; echo kept > kept",
                "echo $INDEX",
                f"curl -sS --noproxy '' http://localhost:{world.band.rest_url.rpartition(':')[2]}",
                "perl -e '$x = q(x); $x x= 300 * 2**20; sleep 60'",
            ),
        )
    assert (set_up, "dummy-password" in index) == ("worksfetched ", True)
    assert ("network_allow" in refused, "over 256 MB" in hog) == (True, True)
    assert not any("dummy-password" in row.text for row in chat.room.rows)

    await results(chat, "echo undone > undone")
    await chat.command("/undo")
    assert "works" in await chat.command("/ship Work")
    (branch,) = remote.branches
    assert git(remote.bare, "diff", "--name-only", "main", branch) == "kept\n"
    assert "hooksPath" not in (world.project / ".git/config").read_text()
    assert "Removed the worktree" in await chat.command("/done")
