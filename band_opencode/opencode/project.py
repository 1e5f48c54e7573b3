"""One directory of an OpenCode server: its config, its programs, and our tools, which OpenCode can forget."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import structlog

from band_opencode.core import secret_files
from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.core.output.text import plain
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.config import Config
from band_opencode.opencode.protocol import Json, ToolServer
from band_opencode.opencode.wording import MOVED, TOOLS_UNREACHABLE

log = structlog.get_logger()

MAX_SECRET_FILES = 10
RECENT_WORK_KEEPS_S = 1
MAX_RECENT_SESSIONS = 500  # work in one that changed before these is found at its room's next turn


class Project(ABC):
    def __init__(self, directory: str, secrets: Secrets) -> None:
        self.directory = directory
        self.running: dict[str, str] = {}  # session id to tool server name, for turns under way
        self._secrets = secrets
        self._registered: dict[str, str] = {}  # tool server name to the URL that this process gave
        self._verified: set[str] = set()
        self._lock = asyncio.Lock()

    # What each version does its own way

    @abstractmethod
    async def require(self, remedy: str = MOVED) -> list[str]:
        """The names of the files at its top. Raises `Problem`, with that remedy, if OpenCode cannot open it."""

    @abstractmethod
    async def read_file(self, name: str) -> str: ...

    @abstractmethod
    async def real_path(self) -> str:
        """With symbolic links resolved, as git and OpenCode's sessions have it."""

    @abstractmethod
    async def config(self, fresh: bool = False) -> Config: ...

    @abstractmethod
    async def read_commands(self, mode: str | None, is_confined: bool) -> dict[str, ProjectCommand]:
        """Its commands and skills. OpenCode's own route for running one would expand chat text in a shell."""

    @abstractmethod
    async def run(self, job: RunProgram) -> Finished:
        """As OpenCode's user. No session sees it, and no rule applies."""

    @abstractmethod
    async def unload_if_idle(self) -> None: ...

    @abstractmethod
    async def has_plugin(self) -> bool: ...

    @abstractmethod
    async def connect_tools(self, name: str, url: str, token: str) -> Json:
        """Have OpenCode connect to an MCP server. The result has a `status`, and after a failure an `error`."""

    @abstractmethod
    async def disconnect_tools(self, name: str) -> None: ...

    @abstractmethod
    async def _tools_status(self, name: str) -> Json:
        """As `connect_tools` gives it. It is empty if OpenCode does not know the server."""

    async def seed_snapshots(self) -> None:  # noqa: B027
        """In a worktree: spare OpenCode's first snapshot from reading every file."""

    # The same in every version

    def invalidate(self) -> None:
        """OpenCode may have restarted or reloaded, so what is cached here must be read again."""
        self._verified.clear()

    async def check(self, choices: Choices, session: Json | None, fresh: bool = False) -> Catalog:
        """What that session can choose from. Raises `UnknownChoice`."""
        catalog = (await self.config(fresh)).catalog(choices.mode, session)
        catalog.check(choices)
        return catalog

    async def ensure_tools(self, tools: ToolServer) -> None:
        """Before each prompt. The directory must still be there, too."""
        await self._before_a_prompt(await self.require())
        await self._connect(tools)

    async def keep_tools(self, tools: ToolServer) -> None:
        """For a turn under way: check again only if OpenCode may have forgotten them."""
        if tools.name not in self._verified:
            await self._connect(tools)

    def note_registered(self, tools: ToolServer, url: str) -> None:
        """OpenCode has been given this URL, over HTTP or ACP. It does not say which one it holds."""
        self._registered[tools.name] = url

    async def _before_a_prompt(self, file_names: list[str]) -> None:
        """Learn the secrets in `.env` and its like, before a command can print them without naming the file."""
        for name in list(filter(secret_files.is_secret, file_names))[:MAX_SECRET_FILES]:
            try:
                self._secrets.add_found(secret_files.values_in(await self.read_file(name)))
            except Unreachable:
                raise
            except Problem as problem:
                log.info("could not read a file for its secrets", file=name, cause=str(problem))

    async def _connect(self, tools: ToolServer) -> None:
        url = await tools.url()
        if not await self._has(tools, url):
            async with self._lock:
                if not await self._has(tools, url):
                    _require_connected(await self.connect_tools(tools.name, url, tools.token))
                    self.note_registered(tools, url)
                    log.info("band tools registered over http")
        self._verified.add(tools.name)

    async def _has(self, tools: ToolServer, url: str) -> bool:
        # Registering again kills calls in flight, so the last run's registration stands while its turns do.
        inherited = tools.inherited_url if tools.name in self.running.values() else None
        status = await self._tools_status(tools.name)
        return status.get("status") == "connected" and self._registered.get(tools.name, inherited) == url


def _require_connected(status: Json) -> None:
    if status.get("status") != "connected":
        log.error("opencode could not connect to the band tools", cause=plain(str(status.get("error"))))
        raise Problem(TOOLS_UNREACHABLE)


def remote_tools(url: str, token: str) -> Json:
    return {"type": "remote", "url": url, "headers": {"Authorization": f"Bearer {token}"}, "oauth": False}


class RecentWork:
    """Which sessions are busy or have changed lately. One reading, even a failed one, serves every room."""

    def __init__(self, busy: Callable[[], Awaitable[Iterable[str]]], newest: Callable[..., Awaitable[list[Json]]]):
        self._busy, self._newest = busy, newest
        self._read_at, self._changed_at = -math.inf, dict[str, float]()
        self._lock = asyncio.Lock()

    async def has_any(self, session_id: str, since: float) -> bool:
        async with self._lock:
            if time.monotonic() - self._read_at > RECENT_WORK_KEEPS_S:
                self._changed_at = {}
                with suppress(Problem):
                    self._changed_at = dict.fromkeys(await self._busy(), math.inf)
                    for session in await self._newest(limit=str(MAX_RECENT_SESSIONS)):
                        self._changed_at.setdefault(session["id"], session["time"]["updated"] / 1000)
                self._read_at = time.monotonic()
            return self._changed_at.get(session_id, -math.inf) >= since

    def forget(self) -> None:
        self._read_at = -math.inf
