"""A `worktree_setup` that outlives the bridge, as one under `opencode serve` does. Git is real."""

import asyncio
import subprocess
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import psutil

from band_opencode.core import jobs
from band_opencode.core.policy import Policy
from band_opencode.git import perform
from band_opencode.standins.hosting import Changes
from tests.support.remote import Remote


def is_pausing(process):
    with suppress(psutil.Error):
        return any(child.cmdline() == ["sleep", "0.2"] for child in psutil.Process(process.pid).children())
    return False


async def test_its_repeat_waits_for_it(tmp_path):
    log, go, started = tmp_path / "log", tmp_path / "go", []
    log.touch()
    remote = Remote(SimpleNamespace(folder=tmp_path, project=tmp_path / "project"))
    setup = f"echo begun >> {log}; until [ -e {go} ]; do sleep 0.05; done; echo ended >> {log}"
    policy = Policy(directory=str(remote.project), confine=False, worktree_setup=setup)

    def run_to_its_end(job):
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        process = subprocess.Popen(job.argv, cwd=job.directory, env=environment, stdout=subprocess.PIPE, text=True)
        started.append(process)
        output, _ = process.communicate()
        return jobs.Finished(process.returncode, output)

    run, until = partial(asyncio.to_thread, run_to_its_end), Changes().until
    build = jobs.BuildWorktree(None, policy, await perform(jobs.PlanWorktree(None, policy, "coder", "work", 0), run))
    try:
        first = asyncio.create_task(perform(build, run))
        await until(log.read_text)
        first.cancel()
        repeat = asyncio.create_task(perform(build, run))
        await until(lambda: is_pausing(started[-1]) or log.read_text().count("begun") == 2)
    finally:
        go.touch()
    await repeat
    assert log.read_text().split() == ["begun", "ended", "begun", "ended"]
