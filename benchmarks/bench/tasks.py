"""How long a new task takes in a large repository, and what many tasks leave in OpenCode. It is the real one."""

import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.model import Say, ScriptedModel
from band_opencode.standins.opencode import opencode_environment
from benchmarks.bench.bridges import daemon_for, megabytes_of_children
from benchmarks.bench.turns import ask
from tests.support.world import bash, git

FILES = 50_000
FIRST_CEILING, LATER_CEILING = 3, 2
FEW_TASKS, MANY_TASKS, MEMORY_CEILING = 5, 30, 1.5


class Stage:
    """An agent and a room for each project."""

    def __init__(self, folder, band, model, files, keys):
        self.folder, self.band, self.model = folder, band, model
        self.owner = band.add_user("Owner", "owner")
        agents = [band.add_agent(f"Agent {number}", self.owner) for number in range(len(files))]
        self.seats = [(agent, band.add_room(self.owner, agent)) for agent in agents]
        self.projects = [make_project(folder / f"project{number}", count) for number, count in enumerate(files)]
        keys = {"isolation": "worktree", "worktree_base": "origin/main", **keys}
        self.daemon = daemon_for(folder, band, agents, "http://127.0.0.1:1", **keys)  # that URL goes unused
        for of_agent, project in zip(self.daemon.config["agents"].values(), self.projects, strict=True):
            of_agent["directory"] = project
        self.daemon.environment = opencode_environment(folder / "home", model.base_url)

    async def task_s(self, agent, room):
        """From the message to the reply, for a new task that writes one file."""
        command = self.band.say(room, self.owner, "/new --fresh", [agent])
        await self.band.until(lambda: self.band.status(command, agent) == "processed", timeout=120)
        script = self.model.script(bash("echo work > new.txt"), Say("Done."))
        row, reply = await ask(self.band, room, self.owner, agent, f"go {script}", "Done.")
        return reply.at - row.at


@asynccontextmanager
async def _running(files, *arguments, **keys):
    with tempfile.TemporaryDirectory() as scratch:
        async with ScriptedModel() as model, BandStandIn() as band:
            stage = Stage(Path(scratch).resolve(), band, model, files, keys)
            await stage.daemon.start(*arguments)
            try:
                yield stage
            finally:
                await stage.daemon.stop()


async def large_repository(_given):
    async with _running((1, FILES), confine=True) as stage:

        async def one_round(number):
            empty_s, large_s = [await stage.task_s(*seat) for seat in stage.seats]
            return large_s, _checkout_s(stage.projects[1], stage.folder / f"checkout{number}"), empty_s

        first, later = await one_round(1), await one_round(2)
    yield _against_a_checkout(f"A repository's first confined task, with {FILES:,} files", *first, FIRST_CEILING)
    yield _against_a_checkout("A later one", *later, LATER_CEILING)


def _against_a_checkout(what, large_s, checkout_s, empty_s, ceiling):
    ratio = large_s / (checkout_s + empty_s)
    figure = f"{ratio:.1f} times: {large_s:.1f} s against {checkout_s:.1f} s and {empty_s:.1f} s"
    return what, figure, f"{ceiling} times", ratio <= ceiling


def _checkout_s(project, folder):
    started_at = time.monotonic()
    git(project, "worktree", "add", "-q", "--detach", folder)
    return time.monotonic() - started_at


async def many_tasks(_given):
    async with _running((100,), "--serve") as stage:
        bridge, memory = psutil.Process(stage.daemon.pid), []
        for _ in range(MANY_TASKS):
            await stage.task_s(*stage.seats[0])
            memory.append(max(megabytes_of_children(bridge)))
        snapshots = len(list(stage.folder.glob("home/**/opencode/snapshot/*/*")))
        worktrees = len(git(stage.projects[0], "worktree", "list").splitlines()) - 1
    few_mb, many_mb = memory[FEW_TASKS - 1], memory[-1]
    yield (
        f"OpenCode's memory after {MANY_TASKS} new tasks, against after {FEW_TASKS}",
        f"{many_mb / few_mb:.2f} times: {many_mb:.0f} MB against {few_mb:.0f} MB",
        f"{MEMORY_CEILING} times",
        many_mb <= few_mb * MEMORY_CEILING,
    )
    figure = f"{snapshots}, for {worktrees} worktrees"
    yield "Its snapshot folders then", figure, "none for a removed worktree", snapshots == worktrees < MANY_TASKS


def make_project(folder, files):
    """A clone of a local remote, with 100 files in each folder."""
    remote = folder.with_suffix(".git")
    git(folder.parent, "init", "-q", "--bare", "-b", "main", remote)
    stream = ["commit refs/heads/main\ncommitter Owner <owner@example.invalid> 0 +0000\ndata 0\n"]
    for number in range(files):
        text = f"value = {number}\n" * 200
        stream.append(f"M 644 inline part{number // 100}/file{number}.py\ndata {len(text)}\n{text}")
    subprocess.run(("git", "fast-import", "--quiet"), cwd=remote, input="".join(stream).encode(), check=True)
    git(folder.parent, "clone", "-q", remote, folder)
    return folder
