"""Starts `opencode serve` in a sandbox, and proves that its commands are confined before a room may use it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from secrets import token_hex

import structlog

from band_opencode.confine import bubblewrap, logins, server_files
from band_opencode.confine.bubblewrap import PRIVATE, CannotConfine
from band_opencode.confine.view import Host, View
from band_opencode.confine.wrappers import DATA
from band_opencode.core.model.problems import Problem
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.client import route
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.launching import NOT_INSTALLED, USERNAME, Address, find_opencode, guarded
from band_opencode.opencode.process.private_server import log_until_exit
from band_opencode.opencode.process.starting import until_it_answers
from band_opencode.opencode.server import Server
from band_opencode.opencode.serving import Endpoint, Serving
from band_opencode.opencode.v1.api import Instance
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v2 import programs
from band_opencode.opencode.v2.project import Project2
from band_opencode.tasks import Tasks

log = structlog.get_logger()

TRIAL_TIMEOUT_S = 120

_PROOF = f'test ! -e {PRIVATE}/bin && test "$XDG_DATA_HOME" != {DATA} && echo confined'


class Launcher:
    def __init__(self, connections: Connections, secrets: Secrets, idle_s: float) -> None:
        self._connections = connections
        self._secrets = secrets
        self._idle_s = idle_s
        # Every password begins with this, so one entry masks them all, however many processes come and go.
        self._password_stem = token_hex(16)
        secrets.add(self._password_stem)

    @asynccontextmanager
    async def run(
        self, host: Host, view: View, folder: Path, directory: str, end: Callable[[], None]
    ) -> AsyncIterator[Server]:
        """`folder` keeps the room's sessions. `end` is called when the process is of no more use."""
        password = self._password_stem + token_hex(16)
        address = Address(password)
        account = server_files.account_of(host)
        self._secrets.add(*await asyncio.to_thread(list, account.secrets()), *server_files.keys_in_files(host))
        async with AsyncExitStack() as stack:
            stack.enter_context(logins.auth_file(account, folder))
            command, environment = await _command(host, view, folder)
            process = await stack.enter_async_context(
                guarded(
                    (*command, "serve", *address.arguments),
                    environment | address.variables,
                    Path("/"),
                    asyncio.subprocess.DEVNULL,
                )
            )
            tasks = Tasks()
            stack.push_async_callback(tasks.close)
            exited = tasks.run_to_end("confined opencode's output", partial(log_until_exit, process))
            serving = Serving(Endpoint(self._connections, address.url, USERNAME, password), self._secrets, self._idle_s)
            stack.push_async_callback(serving.aclose)
            if not await until_it_answers(serving.check, exited.done):
                raise Problem("OpenCode did not start in this room's sandbox. The operator's log has what it said.")
            server = await serving.reach()
            if isinstance(project := server.project(directory), Project2):
                await logins.copy_credentials(account, project.location.api)
                _require_proof(await _trial_on_version_2(project))
            else:
                assert isinstance(project, Project1)
                _require_proof(await _trial_on_version_1(project.instance))
            exited.add_done_callback(lambda _: end())
            tasks.run_to_end("confined opencode's watchdog", partial(_end_if_faulty, serving, end))
            log.info("confined opencode started", pid=process.pid)
            yield server


async def _command(host: Host, view: View, folder: Path) -> tuple[list[str], dict[str, str]]:
    bwrap = await bubblewrap.check(host.environment)
    if (found := find_opencode(host.environment)) is None:
        raise Problem(NOT_INSTALLED)
    program, program_mounts = server_files.program(found, host.environment)
    environment, mounts = server_files.prepare(host, view, folder)
    return [*bubblewrap.around_server(bwrap, view, [*program_mounts, *mounts]), "--", *program], environment


async def _trial_on_version_2(project: Project2) -> str:
    await project.config()  # which waits for the plugins
    return (await programs.run(project.location, ("sh", "-c", _PROOF), TRIAL_TIMEOUT_S)).output


async def _trial_on_version_1(instance: Instance) -> str:
    path = route("session", (await instance.post("/session", {"title": "Confinement check"}))["id"])
    any_model = {"providerID": "none", "modelID": "none"}
    mode = (await instance.get("/agent"))[0]["name"]
    answer = await instance.post(f"{path}/shell", {"agent": mode, "model": any_model, "command": _PROOF})
    await instance.call("DELETE", path)
    return "".join(part.get("state", {}).get("output", "") for part in answer["parts"])


def _require_proof(output: str) -> None:
    """OpenCode falls back to plain bash, and goes on without a plugin, in silence. So a command is really run."""
    if output.strip().splitlines()[-1:] != ["confined"]:
        log.error("a trial command was not confined", output=output[-2000:])
        raise CannotConfine(
            "OpenCode did not run a trial command in the sandbox.",
            f"The operator should check that no managed config in {bubblewrap.MANAGED_CONFIG} sets `shell`.",
        )


async def _end_if_faulty(serving: Serving, end: Callable[[], None]) -> None:
    log.error("ending a confined opencode", cause=await serving.until_it_needs_replacing())
    end()
