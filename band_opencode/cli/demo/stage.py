"""Everything that the demo runs on: a scratch project, a room, the model and the daemon."""

import asyncio
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from band_opencode.cli.demo import play
from band_opencode.core.errors import FatalError
from band_opencode.opencode.process.starting import START_TIMEOUT_S
from band_opencode.ops.status_socket import read_statuses
from band_opencode.settings.tables import VARIABLES
from band_opencode.standins.band import BandStandIn, Row
from band_opencode.standins.daemon import DaemonProcess
from band_opencode.standins.model import ScriptedModel
from band_opencode.standins.opencode import opencode_environment

_RECHECK_S = 0.2
_SETTINGS = {name for table in VARIABLES.values() for name in table.values()}
# These would point the daemon or git at something of the user's.
_FOREIGN_PREFIXES = ("BAND_", "GIT_", "OPENCODE_SERVER_", "NOTIFY_SOCKET", "WATCHDOG_", "CREDENTIALS_DIRECTORY")
_CHECK = """\
[ -e hello.txt ] && grep -q '[^.!?]$' hello.txt || exit 0
echo "hello.txt must end with a full stop: $(cat hello.txt)"
exit 1
"""


class Stage:
    def __init__(
        self, folder: Path, band: BandStandIn, environment: dict[str, str], model: str | None, runtime: str
    ) -> None:
        self.project = folder / "project"
        self.remote = folder / "remote.git"
        self.is_scripted = model is None
        self.band = band
        self.user = band.add_user("You")
        self.agent = band.add_agent("Coder", self.user)
        self.room = band.add_room(self.user, self.agent, title="Demo")
        self._rows_read = 0
        agent = {"api_key": self.agent.api_key, "directory": self.project, "runtime": runtime}
        agent |= {"isolation": "worktree", "worktree_base": "origin/main", "check_command": "sh check.sh"}
        if model:
            agent["provider_id"], _, agent["model_id"] = model.partition("/")
        config = {"band": {"rest_url": band.rest_url, "ws_url": band.ws_url}, "agents": {"coder": agent}}
        self.daemon = DaemonProcess(folder / "bridge", config, environment)

    async def start(self) -> None:
        _make_project(self.project, self.remote)
        await self.daemon.start("--serve")
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                while not await self._is_ready():
                    self._require_daemon()
                    await asyncio.sleep(_RECHECK_S)
        except TimeoutError:
            said = [entry["output"] for entry in self.daemon.logged("opencode serve says")]
            cause = f"It said {said[-1][-300:]!r}." if said else "Check that `opencode serve` runs."
            raise FatalError(f"OpenCode did not start in {START_TIMEOUT_S} s. {cause}") from None

    def say(self, text: str) -> Row:
        return self.band.say(self.room, self.user, text, [self.agent])

    async def next_row(self) -> Row:
        """Each of the agent's rows once, in order."""
        while True:
            for row in self.room.rows[self._rows_read :]:
                self._rows_read += 1
                if row.sender is self.agent:
                    return row
            self._require_daemon()
            await asyncio.sleep(0.03)

    def pushed_file(self, name: str) -> str:
        """Its text on the room's branch in the remote; empty if it is not there."""
        branch = _git(self.remote, "for-each-ref", "--format=%(refname)", "refs/heads/band").strip()
        is_there = branch and _git(self.remote, "ls-tree", branch, "--", name)
        return _git(self.remote, "show", f"{branch}:{name}") if is_there else ""

    def remove_worktrees(self) -> None:
        """With the user's own OpenCode set-up, they are in the user's data folder and not in the scratch one."""
        with suppress(FatalError, OSError):
            for path in re.findall("^worktree (.*)", _git(self.project, "worktree", "list", "--porcelain"), re.M)[1:]:
                for folder in (path, f"{path}.shipped"):
                    shutil.rmtree(folder, ignore_errors=True)

    async def report(self) -> str:
        command = (sys.executable, "-m", "band_opencode", "report", "--config", str(self.daemon.config_path))
        done = await asyncio.to_thread(
            subprocess.run, command, env=self.daemon.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise FatalError(f"`band-opencode report` failed: {done.stderr.strip()[-300:]!r}.")
        return done.stdout

    @property
    def is_working(self) -> bool:
        """What Band's working indicator shows."""
        return bool(self.band.activity.get((self.agent.id, self.room.id), {}).get("working"))

    async def _is_ready(self) -> bool:
        if not self.band.listening(self.agent, self.room):
            return False
        statuses = await asyncio.to_thread(read_statuses, self.daemon.state_dir)
        return any(status.opencode in ("up", "off") for status in statuses)

    def _require_daemon(self) -> None:
        if not self.daemon.pid:
            last_words = f" Its log ends with {self.daemon.lines[-1][-500:]!r}." if self.daemon.lines else ""
            raise FatalError(f"The demo's daemon has stopped.{last_words}")


@asynccontextmanager
async def open_stage(model: str | None, runtime: str) -> AsyncIterator[Stage]:
    async with AsyncExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="band-demo-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch)).resolve()
        if model:
            environment = _own_environment()
        else:
            scripted = await stack.enter_async_context(ScriptedModel())
            scripted.fallback = play.respond
            # The daemon's HOME is a scratch one, and it must still find the packages that we were started with.
            python = {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}
            python["PYTHONUSERBASE"] = site.getuserbase()
            environment = opencode_environment(folder / "home", scripted.base_url) | python
        stage = Stage(folder, await stack.enter_async_context(BandStandIn()), environment, model, runtime)
        stack.callback(stage.remove_worktrees)
        stack.push_async_callback(stage.daemon.stop)
        yield stage


def _own_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _SETTINGS and not name.startswith(_FOREIGN_PREFIXES)
    }


def _make_project(project: Path, remote: Path) -> None:
    project.mkdir()
    (project / "README.md").write_text("# Demo\n\nA scratch project for trying band-opencode.\n")
    (project / "check.sh").write_text(_CHECK)
    _git(project, "init", "--initial-branch=main")
    # The user's git config could ask for a signature or run hooks, when `/ship` commits too.
    settings = {"user.name": "Demo", "user.email": "demo@example.invalid", "commit.gpgSign": "false"}
    for key, value in (settings | {"core.hooksPath": os.devnull}).items():
        _git(project, "config", key, value)
    _git(project, "add", ".")
    _git(project, "commit", "-m", "Start")
    _git(project, "clone", "--bare", ".", str(remote))
    _git(project, "remote", "add", "origin", str(remote))


def _git(directory: Path, *arguments: str) -> str:
    environment = _own_environment() | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *arguments], cwd=directory, env=environment, capture_output=True, errors="replace")
    if done.returncode:
        raise FatalError(f"`git {arguments[0]}` failed in the scratch project: {done.stderr.strip()[-300:]!r}.")
    return done.stdout
