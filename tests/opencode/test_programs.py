"""Programs that run through the real OpenCode."""

import asyncio
from contextlib import aclosing

import psutil
import pytest

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.v1 import programs
from band_opencode.opencode.v1.api import Api, Instance
from band_opencode.opencode.v1.programs import Finished
from band_opencode.standins.opencode import OpenCodeServer
from tests.support.raw_http import until

pytestmark = pytest.mark.opencode


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    async with OpenCodeServer(tmp_path_factory.mktemp("opencode"), "http://127.0.0.1:0/v1") as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "café 100% a+b").mkdir()
    return folder


@pytest.fixture
async def instance(server, folder):
    async with aclosing(Connections()) as connections:
        instance = Instance(Api(connections, server.url, "opencode", server.password), str(folder))
        yield instance
        assert (await instance.get("/pty"), await instance.get("/session")) == ([], [])


async def test_fast_programs_each_give_their_own_output_and_exit_code(instance):
    runs = [programs.run(instance, ["sh", "-c", f"printf {n}; exit {n}"], 30) for n in range(30)]
    assert await asyncio.gather(*runs) == [Finished(n, str(n)) for n in range(30)]


async def test_a_projects_own_env_is_not_what_starts_a_program(instance, folder):
    (folder / "env").write_text("#!/bin/sh\ntouch ran\n")
    (folder / "env").chmod(0o755)
    assert (await programs.run(instance, ["true"], 30), (folder / "ran").exists()) == (Finished(0, ""), False)


async def test_arguments_stay_text_and_the_program_gets_no_input_or_password(instance, folder):
    text = "\n$(touch x); `id` 'a' \"b\" * 项目\r\n"
    assert await programs.run(instance, ["printf", "%s", text], 30) == Finished(0, text)
    script = 'cat; pwd; echo "[$OPENCODE_SERVER_PASSWORD] $GIVEN" >&2'
    finished = await programs.run(instance, ["sh", "-c", script], 30, environment={"GIVEN": "yes"})
    assert finished == Finished(0, f"{folder}\n[] yes\n")
    assert (await programs.run(instance, ["no-such-program"], 30)).exit_code == 127
    with pytest.raises(Problem, match="NUL"):
        await programs.run(instance, ["echo", "a\0b"], 30)


async def test_long_output_is_whole_up_to_the_limit_and_then_keeps_its_end(instance):
    whole = "".join(f"项目{n}\n" for n in range(1, 50_001))
    argv = ["seq", "-f", "项目%g", "50000"]
    assert await programs.run(instance, argv, 30) == Finished(0, whole)
    assert await programs.run(instance, argv, 30, max_chars=100) == Finished(0, whole[-100:], is_cut=True)


async def test_a_program_is_ended_at_its_deadline_and_when_cancelled(instance, folder):
    with pytest.raises(Problem, match="did not finish in"):
        await programs.run(instance, ["sleep", "600"], 0.2)
    running = asyncio.create_task(programs.run(instance, ["sh", "-c", "echo $$ > p; mv p pid; exec sleep 600"], 60))
    await until((folder / "pid").exists)
    process = psutil.Process(int((folder / "pid").read_text()))
    running.cancel()
    await asyncio.wait([running])
    await until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
