"""Shipping under faults. Exits 1 unless no push was lost, doubled or misreported.

Each room gets a `/task`, which a git hook holds at one step of its delivery while a fault strikes.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from band_opencode.standins.band import BandStandIn
from band_opencode.standins.band.records import Room
from band_opencode.standins.daemon import DaemonProcess
from band_opencode.standins.model import Call, Say, ScriptedModel
from band_opencode.standins.opencode import OpenCodeServer
from band_opencode.store.history_reader import Selection, read_history

PATIENCE_S = 120
IN_THE_PROJECT = ("pre-commit", "post-commit", "pre-push")
ON_THE_REMOTE = ("pre-receive", "post-receive")
IN_SHIP_COMMAND = ("before-opening", "after-opening")
GROUPS = (IN_THE_PROJECT + ON_THE_REMOTE, IN_SHIP_COMMAND)  # a reload may be refused for the second
SAYS_INTERRUPTED = "`ship_command` was interrupted"

# Its arguments are the step, and text that has the job's name in it.
_HOLD = """#!/bin/sh
cd "$(dirname "$0")" && job=$(echo "$2" | grep -o 'job[0-9]*' | head -1)
[ ! -e "$job.$1" ] || touch "$job.reached"
while [ -e "$job.$1" ]; do sleep 0.1; done
[ ! -e "$job.refused" ] || [ "$1" != pre-receive ]
"""


@dataclass(frozen=True, slots=True)
class Result:
    """What became of one job: on the remote, and by the bridge's account."""

    commits: int
    pull_requests: int
    outcomes: Sequence[str]
    said: str  # in the room
    was_refused: bool = False  # by the remote

    def findings(self) -> list[str]:
        was_interrupted = SAYS_INTERRUPTED in self.said
        is_complete = self.commits and (self.pull_requests or was_interrupted)
        true_outcome = "replied" if self.commits and self.pull_requests and not was_interrupted else "failed"
        says_pushed = "Pushed `" in self.said or "is up to date on" in self.said
        found = {
            "lost": not self.outcomes or not (is_complete or self.was_refused),
            "doubled": max(self.commits, self.pull_requests, len(self.outcomes)) > 1,
            "misreported": set(self.outcomes) - {true_outcome} or says_pushed != bool(self.commits),
        }
        return [name for name, is_found in found.items() if is_found]


class Shipping:
    def __init__(self, folder: Path) -> None:
        self.folder, self.marks = folder, folder / "marks"
        self._remote, self._project = folder / "remote.git", folder / "project"
        self._jobs: dict[str, tuple[Room, str]] = {}  # each one's room and request
        self.held: list[str] = []

    async def start(self, stack: AsyncExitStack) -> None:
        self._make_repositories()
        enter = stack.enter_async_context
        self.band, self._model = await enter(BandStandIn()), await enter(ScriptedModel())
        self.opencode = await enter(OpenCodeServer(self.folder / "home", self._model.base_url))
        self._owner = self.band.add_user("Olive")
        self._agent, other = (self.band.add_agent(name, self._owner) for name in ("coder", "other"))
        self._rooms = [self.band.add_room(self._owner, self._agent) for _ in GROUPS[0]]
        hold = f'{self.marks}/hold %s "$SHIP_BRANCH"'
        opening = f'echo "$SHIP_BRANCH" >> {self.marks}/pulls'
        self.agents: dict[str, Any] = {
            "coder": {"api_key": self._agent.api_key},
            "other": {"api_key": other.api_key},  # so that the daemon can do without the first
        }
        policy = {"approval_mode": "auto_accept", "confine": False, "isolation": "worktree", "directory": self._project}
        policy["ship_command"] = f"{hold % 'before-opening'}; {opening}; {hold % 'after-opening'}"
        config = {
            "band": {"rest_url": self.band.rest_url, "ws_url": self.band.ws_url},
            "opencode": {"base_url": self.opencode.url},
            "defaults": policy,
            "agents": self.agents,
        }
        self.daemon = await enter(DaemonProcess(self.folder / "bridge", config, self.opencode.environment))

    async def hold_at(self, steps: Sequence[str]) -> None:
        self.held = []
        for room, step in zip(self._rooms, steps, strict=False):
            self.held.append(job := f"job{len(self._jobs) + 1}")
            (self.marks / f"{job}.{step}").touch()
            script = self._model.script(Call("bash", {"command": f"touch {job}", "description": job}), Say("Done."))
            self._jobs[job] = room, self.band.say(room, self._owner, f"/task {job} {script}", [self._agent]).id
        await self.band.until(lambda: all((self.marks / f"{job}.reached").exists() for job in self.held), PATIENCE_S)

    def let_go(self) -> None:
        for job in self.held:
            for step in (*IN_THE_PROJECT, *ON_THE_REMOTE, *IN_SHIP_COMMAND):
                (self.marks / f"{job}.{step}").unlink(missing_ok=True)

    async def until_settled(self) -> None:
        def is_settled(job: str) -> bool:
            room, request_id = self._jobs[job]
            row = next(row for row in room.rows if row.id == request_id)
            return self.band.status(row, self._agent) in ("processed", "failed")

        with suppress(TimeoutError):  # which counts as lost
            await self.band.until(lambda: all(map(is_settled, self.held)), PATIENCE_S)

    async def reload(self) -> None:
        def answers() -> int:
            return len(self.daemon.logged("reloaded") + self.daemon.logged("reload refused"))

        before, pid = answers(), self.daemon.pid
        assert pid
        self.daemon.write_config()
        os.kill(pid, signal.SIGHUP)
        await self.band.until(lambda: answers() > before, PATIENCE_S)

    def result_of(self, job: str) -> Result:
        room, request_id = self._jobs[job]
        with read_history(self.daemon.state_dir / "coder.sqlite3") as history:
            entries = [json.loads(row.document) for row in history.all_rows(Selection(since=0))]
        asked_at = next(place for place, row in enumerate(room.rows) if row.id == request_id)
        return Result(
            commits=len(_git(self._remote, "rev-list", f"--branches=*/{job}-*", "--not", "main").split()),
            pull_requests=(self.marks / "pulls").read_text().count(f"/{job}-"),
            outcomes=[entry["outcome"] for entry in entries if entry["id"] == request_id],
            said="\n".join(row.text for row in room.rows[asked_at + 1 :] if row.type == "text"),
            was_refused=(self.marks / f"{job}.refused").exists(),
        )

    def _make_repositories(self) -> None:
        self.marks.mkdir()
        (self.marks / "pulls").touch()
        _script(self.marks / "hold", _HOLD)
        _git(self.folder, "init", "--bare", "-b", "main", str(self._remote))
        _git(self.folder, "clone", str(self._remote), str(self._project))
        _git(self._project, "commit", "--allow-empty", "-m", "Start")
        _git(self._project, "push", "origin", "HEAD:main")
        for step in (*IN_THE_PROJECT, *ON_THE_REMOTE):
            hooks = self._remote / "hooks" if step in ON_THE_REMOTE else self._project / ".git/hooks"
            text = "git branch --show-current" if step.endswith("commit") else "cat"
            _script(hooks / step, f'#!/bin/sh\nexec {self.marks}/hold {step} "$({text})"\n')


def _script(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _git(directory: Path, *arguments: str) -> str:
    author = ("-c", "user.name=Chaos", "-c", "user.email=chaos@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.run(
        ["git", *author, *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout


async def kill_bridge(run: Shipping) -> None:
    await run.daemon.kill()
    await run.daemon.start()


async def terminate_bridge(run: Shipping) -> None:
    await run.daemon.stop()
    await run.daemon.start()


async def kill_opencode(run: Shipping) -> None:
    await run.opencode.kill()
    await run.opencode.start()


async def restart_the_agent(run: Shipping) -> None:
    coder = run.agents["coder"]
    coder["mcp_server_name"] = "band" if coder.get("mcp_server_name") == "chat" else "chat"
    await run.reload()


async def remove_the_agent(run: Shipping) -> None:
    coder = run.agents.pop("coder")
    await run.reload()
    run.let_go()
    await run.until_settled()
    run.agents["coder"] = coder
    await run.reload()


async def refuse_pushes(run: Shipping) -> None:
    for job in run.held:
        (run.marks / f"{job}.refused").touch()


Fault = Callable[[Shipping], Awaitable[None]]
FAULTS: tuple[Fault, ...] = (
    kill_bridge,
    terminate_bridge,
    kill_opencode,
    restart_the_agent,
    remove_the_agent,
    refuse_pushes,
)


async def run_all(folder: Path, faults: Sequence[Fault], show: Callable[[str], None]) -> Counter[str]:
    counts, run = Counter[str](), Shipping(folder)
    async with AsyncExitStack() as stack:
        await run.start(stack)
        for fault in faults:
            for steps in GROUPS:
                await run.hold_at(steps)
                await fault(run)
                run.let_go()
                await run.until_settled()
                for job, step in zip(run.held, steps, strict=True):
                    result = run.result_of(job)
                    counts.update(["ships", *result.outcomes, *result.findings()])
                    show(f"{fault.__name__} at {step}: {', '.join([*result.outcomes, *result.findings()])}")
                    if result.findings():
                        show(f"    {result}")
    return counts


def main() -> int:
    folder, started_at = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    counts = asyncio.run(run_all(folder, FAULTS, lambda line: print(line, flush=True)))
    print(f"\n{counts['ships']} ships, {time.monotonic() - started_at:.0f} s")
    print("  ".join(f"{name} {counts[name]}" for name in ("replied", "failed", "lost", "doubled", "misreported")))
    if counts["lost"] or counts["doubled"] or counts["misreported"]:
        print(f"The repositories and the state files are in {folder}")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
