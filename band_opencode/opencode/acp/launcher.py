"""Starts `opencode acp` for a room, and takes it down again."""

import asyncio
import json
import math
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any

import structlog

from band_opencode.core.errors import SetupError
from band_opencode.core.events import Hint
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.acp.link import Link
from band_opencode.opencode.acp.session import AcpSession
from band_opencode.opencode.connections import Connections
from band_opencode.opencode.process.handle import Broken
from band_opencode.opencode.process.launching import (
    NOT_INSTALLED,
    USERNAME,
    Address,
    find_opencode,
    guarded,
    installed_major,
)
from band_opencode.opencode.process.plugin import CONFIG, with_plugin
from band_opencode.opencode.protocol import RoomContext, file_name_for_room
from band_opencode.opencode.stream import EventReader
from band_opencode.opencode.v1.api import Api
from band_opencode.opencode.v1.server import Server1
from band_opencode.tasks import Tasks

log = structlog.get_logger()

MAX_OUTPUT_KEPT = 200_000  # an error names a config file, and then quotes all of it
MAX_OUTPUT_LOGGED = 2000
MAX_SILENCE_S = 60
NEEDS_VERSION_1 = (
    '`runtime = "acp"` needs OpenCode 1: the `opencode acp` of later versions hides its HTTP server, without which I '
    'cannot set a session\'s rules. Use `runtime = "serve"`, with `run --serve` to have the bridge start OpenCode.'
)

_INVALID_CONFIG = re.compile(r"Configuration is invalid at (.+?)(?:: .*)?$|Config file at (.+) is not valid JSON", re.M)


class Launcher:
    def __init__(self, connections: Connections, secrets: Secrets, environment: dict[str, str], folder: Path) -> None:
        self._connections = connections
        self._secrets = secrets
        operator_config(environment.get(CONFIG, ""))
        if _is_too_new(environment):
            raise SetupError(NEEDS_VERSION_1)
        self.environment = {"OPENCODE_ENABLE_QUESTION_TOOL": "1"} | with_plugin(environment)
        self._config = operator_config(self.environment[CONFIG])
        self._folder = folder.absolute()
        # Every password begins with this, so one entry masks them all, however many processes come and go.
        self._password_stem = token_hex(16)
        secrets.add(self._password_stem)
        self._first_start = asyncio.Lock()
        self._has_started = False

    def program(self) -> str:
        if (program := find_opencode(self.environment)) is None:
            raise Problem(NOT_INSTALLED)
        return program

    @asynccontextmanager
    async def run(self, context: RoomContext, end: Callable[[], None]) -> AsyncIterator[AcpSession]:
        """A process that has answered `initialize`. `end` is called when it is of no more use."""
        async with AsyncExitStack() as stack:
            session = None
            async with self._first_start:  # two that create OpenCode's database at once can crash
                if not self._has_started:
                    session = await self._start(stack, context, end)
                    self._has_started = True
            yield session or await self._start(stack, context, end)

    async def _start(self, stack: AsyncExitStack, context: RoomContext, end: Callable[[], None]) -> AcpSession:
        system_file = self._folder / f"{file_name_for_room(context.tools.name, context.room_id)}.md"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        stack.callback(system_file.unlink, missing_ok=True)
        config = self._config | {"instructions": [*self._config.get("instructions", ()), str(system_file)]}
        password = self._password_stem + token_hex(16)
        address, directory = Address(password), Path(context.policy.directory)
        process = await stack.enter_async_context(
            guarded(
                (self.program(), "acp", *address.arguments),
                self.environment | address.variables | {CONFIG: json.dumps(config, ensure_ascii=False)},
                directory if directory.is_dir() else self._folder,  # a missing one is reported on first use
            )
        )
        tasks, last_output = Tasks(), bytearray()
        # It is never cancelled: it ends with the process, and logs that.
        reader = tasks.run_to_end("opencode acp's output", partial(_read_output, process, last_output))
        link = Link(process, partial(context.notify, Hint()), lambda: end() if is_up else None)
        stack.push_async_callback(link.close)
        is_up = False
        try:
            await link.initialize()
        except Broken:
            await asyncio.wait([reader], timeout=1)
            output = last_output.decode(errors="replace").strip()
            if path := invalid_config_in(output):  # the rest may quote the file, which may hold keys
                log.error("opencode acp did not start", invalid_config=path)
                raise Problem(
                    f"OpenCode's config {code(path, 300)} is invalid. Repair that file. "
                    "`opencode debug config` in the project shows the mistake."
                ) from None
            if await asyncio.to_thread(_is_too_new, self.environment):  # it has been upgraded since we started
                raise Problem(NEEDS_VERSION_1) from None
            log.error("opencode acp did not start", output=output[-MAX_OUTPUT_LOGGED:])
            raise Broken("OpenCode did not start. The operator's log has what it said.") from None
        is_up = True
        reader.add_done_callback(lambda _: end())
        # The process ends when it is idle, so it unloads no worktree.
        server = Server1(Api(self._connections, address.url, USERNAME, password), self._secrets, math.inf, lambda: None)
        server.start()
        server.tasks.run_to_end("opencode acp's watchdog", partial(_end_if_silent, server.stream, end))
        stack.push_async_callback(server.tasks.close)
        log.info("opencode acp started", pid=process.pid)
        return AcpSession(link, server, context, system_file)


def _is_too_new(environment: dict[str, str]) -> bool:
    return (installed_major(environment) or 1) > 1


def operator_config(text: str) -> dict[str, Any]:
    try:
        config = json.loads(text.strip() or "{}")
    except ValueError as error:
        raise SetupError(f"{CONFIG} must be plain JSON, without comments, for the acp runtime: {error}.") from None
    if not isinstance(config, dict) or not isinstance(config.get("instructions", []), list):
        raise SetupError(f"{CONFIG} must be a JSON object, and its `instructions` a list.")
    return config


def invalid_config_in(output: str) -> str | None:
    """The file that `opencode acp` exited over, if it did."""
    found = _INVALID_CONFIG.search(output)
    return (found[1] or found[2]) if found else None


async def _read_output(process: asyncio.subprocess.Process, last_output: bytearray) -> None:
    """Reads stderr until the process ends, or it would block. Failed prompts are dumped there, so it is not logged."""
    assert process.stderr
    while chunk := await process.stderr.read(65536):
        last_output[:] = (last_output + chunk)[-MAX_OUTPUT_KEPT:]
    log.info("opencode acp ended", pid=process.pid, exit_code=await process.wait())


async def _end_if_silent(stream: EventReader, end: Callable[[], None]) -> None:
    silent_s = 0
    while silent_s < MAX_SILENCE_S:
        await asyncio.sleep(5)
        silent_s = 0 if stream.state == "up" else silent_s + 5
    log.error("opencode acp has hung; ending it")
    end()
