"""The README's commands and config, as they are printed, on the real OpenCode, bubblewrap and Gitea."""

import asyncio
import re
import sys
from pathlib import Path

import pytest

from band_opencode.standins.model import Say
from band_opencode.standins.opencode import opencode_environment
from tests.support.world import bash, git

README = (Path(__file__).parents[2] / "README.md").read_text()
COMMANDS = re.findall(r"^band-opencode .*", README, re.MULTILINE)
JOB, FORGE = re.findall(r"```toml\n(.*?)```", README, re.DOTALL)


@pytest.mark.timeout(400)
async def test_from_nothing_to_a_pull_request_in_the_mornings_report(world, gitea_site):
    site, home, chat = gitea_site, world.folder / "home", world.add_chat(world.owner, title="Nightly")
    world.patience_s, config = 150, home / ".config/band-opencode/config.toml"
    site.push("main", {"Makefile": "test:\n\ttest -e notes.txt\n"})
    git(world.folder, "clone", "-q", site.remote, world.project)
    environment = opencode_environment(home, world.model.base_url) | {"XDG_CONFIG_HOME": str(home / ".config")}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    init, _, run, add_the_job, doctor, reload, report = COMMANDS

    def start(command, **variables):
        pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
        return asyncio.create_subprocess_shell(
            f"exec {command}", cwd=world.project, env=environment | variables, **pipes
        )

    async def output_of(command, **variables):
        process = await start(command, **variables)
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
        return output

    await output_of(init, BAND_API_KEY=world.agent.api_key, BAND_REST_URL=world.band.rest_url)
    daemon = await start(run)
    try:
        await output_of(add_the_job)
        assert config.read_text().endswith(JOB.replace("ROOM-ID", chat.id))
        config.write_text(config.read_text() + FORGE)
        config.with_name("forge.token").touch(0o600)
        config.with_name("forge.token").write_text(site.token)
        assert "0 failed" in await output_of(doctor)
        await output_of(reload)

        steps = iter([bash("echo 2 > version"), Say("Updated it.")])
        world.model.fallback = lambda request: next(steps)
        await chat.command("/schedules run nightly")
        await chat.hears("Its pull request is")
        (pull,) = await site.pull_requests()
        morning = await output_of(report)
        for words in ("pushed", "answer  Updated it.", "check   passed", pull.branch, "(pull request: open)"):
            assert words in morning
    finally:
        daemon.terminate()
        await daemon.wait()
