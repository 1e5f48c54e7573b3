"""What OpenCode holds for one directory: its config, which follows the files, and our tools, which it can forget."""

import asyncio
import time

from band_opencode.core import secret_files
from band_opencode.core.model.choices import Model
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.output.text import code
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.http.client import BadConfig, route
from band_opencode.runtimes.http.config import Config, selectable_modes
from band_opencode.runtimes.http.project import MAX_SECRET_FILES, BaseProject
from band_opencode.runtimes.http.rules import rule
from band_opencode.runtimes.http.wording import MOVED, cannot_open, plain
from band_opencode.runtimes.process.plugin import read_config
from band_opencode.runtimes.protocol import Json, ToolServer
from band_opencode.runtimes.serve2 import programs
from band_opencode.runtimes.serve2.api import Location

PLUGIN_ID = "band-opencode"
RESOLVE_TIMEOUT_S = 30
CONNECT_TIMEOUT_S = 30
TOOLS_OFFERED_AFTER_S = 0.3  # OpenCode takes up a new server's tools 0.1 s after it connects, and does not say so


async def connect_tools(location: Location, name: str, url: str, token: str) -> Json:
    """Have OpenCode connect to an MCP server. The result has a `status`, and after a failure an `error`."""
    remote = {"type": "remote", "url": url, "headers": {"Authorization": f"Bearer {token}"}, "oauth": False}
    # In code mode the model would find them only inside the `execute` tool.
    await location.send("PUT", route("experimental", "mcp", name), {"config": remote | {"codemode": False}})
    if (status := await _settled_status(location, name)).get("status") != "connected":
        # Given the config that it has already, OpenCode does not try again.
        await location.send("POST", route("experimental", "mcp", name, "connect"))
        status = await _settled_status(location, name)
    return status


async def _settled_status(location: Location, name: str) -> Json:
    """A directory that is still loading connects later."""
    deadline = time.monotonic() + CONNECT_TIMEOUT_S
    while True:
        status = await _tools_status(location, name)
        if status.get("status", "pending") != "pending" or time.monotonic() > deadline:
            return status
        await asyncio.sleep(0.05)


async def _tools_status(location: Location, name: str) -> Json:
    return next((server["status"] for server in await location.get("/mcp") if server["name"] == name), {})


async def require(location: Location, remedy: str = MOVED) -> list[Json]:
    """What the directory holds."""
    try:
        return list(await location.get("/fs/list"))
    except Unreachable:
        raise
    except Problem as problem:
        raise cannot_open(location.directory, remedy) from problem


class Project(BaseProject):
    def __init__(self, location: Location, secrets: Secrets) -> None:
        super().__init__()
        self.location = location
        self._secrets = secrets
        self._config: Config | None = None
        self._root: str | None = None
        self._real_path: str | None = None
        self._path_lock = asyncio.Lock()

    def invalidate(self) -> None:
        self._real_path = None
        super().invalidate()

    async def real_path(self) -> str:
        """With symbolic links resolved, as git and the sessions of OpenCode 1 have it."""
        async with self._path_lock:
            if self._real_path is None:
                await self.config(fresh=True)  # or the shell might run before the plugins have loaded
                found = await programs.run(self.location, ("pwd", "-P"), RESOLVE_TIMEOUT_S)
                if found.exit_code:
                    raise Problem(f"OpenCode's shell does not work: {plain(found.output)}.")
                self._real_path = found.output.splitlines()[-1]
            return self._real_path

    async def root(self) -> str:
        """Of the repository. OpenCode names changed files from there."""
        self._root = self._root or str((await self.location.get("/location"))["project"]["directory"])
        return self._root

    async def config(self, fresh: bool = False) -> Config:
        if fresh or self._config is None:
            get = self.location.get
            agents = {agent["id"]: _agent(agent) for agent in await get("/agent")}  # it waits until all is loaded
            listed, default = await asyncio.gather(get("/model"), get("/model/default"))
            self._secrets.add(*{str(model.get("settings", {}).get("apiKey") or "") for model in listed})
            models = {model_name(model): _model(model) for model in listed}
            default_model = model_name(default) if default and "id" in default else None
            self._config = Config(models, agents, default_model, next(iter(selectable_modes(agents.values())), "build"))
        return self._config

    async def has_plugin(self) -> bool:
        plugins = await self.location.get("/plugin")
        return any(plugin.get("id") == PLUGIN_ID and plugin["state"]["status"] == "active" for plugin in plugins)

    async def ensure_tools(self, tools: ToolServer) -> None:
        """Before each prompt. The directory must still be there, too, and its config may have changed."""
        entries, _ = await asyncio.gather(require(self.location), self.config(fresh=True))
        await self._require_readable_config(entries)
        await self._learn_secrets(entries)
        await self._connect(tools)

    async def _require_readable_config(self, entries: list[Json]) -> None:
        """OpenCode goes on without a config that it cannot read, and so without its deny rules."""
        for name in (entry["path"] for entry in entries if entry["path"] in ("opencode.json", "opencode.jsonc")):
            try:
                read_config(await self.location.read_file(name))
            except ValueError:
                path = f"{self.location.directory}/{name}"
                # It may be valid once OpenCode has filled in its variables.
                if all(source.get("path") != path for source in await self.location.get("/config")):
                    raise BadConfig(
                        f"OpenCode's config {code(path, 300)} is not valid JSON. Repair that file."
                    ) from None

    async def _learn_secrets(self, entries: list[Json]) -> None:
        """From `.env` and its like at the top of the directory, before a command can print them without naming it."""
        names = [e["path"] for e in entries if e["type"] == "file" and secret_files.is_secret(e["path"])]
        for name in names[:MAX_SECRET_FILES]:
            self._secrets.add_found(secret_files.values_in(await self.location.read_file(name)))

    async def _status_of(self, tools: ToolServer) -> Json:
        return await _tools_status(self.location, tools.name)

    async def _register(self, tools: ToolServer, url: str) -> Json:
        status = await connect_tools(self.location, tools.name, url, tools.token)
        await asyncio.sleep(TOOLS_OFFERED_AFTER_S)
        return status


def model_name(model: Json) -> str:
    return f"{model['providerID']}/{model['id']}"


def _model(model: Json) -> Model:
    media = tuple(kind for kind in ("image", "pdf") if kind in model["capabilities"]["input"])
    return Model(tuple(variant["id"] for variant in model["variants"]), media, model["limit"]["context"] or None)


def _agent(agent: Json) -> Json:
    model = agent.get("model")
    return {
        "name": agent["id"],
        "mode": agent["mode"],
        "hidden": agent["hidden"],
        "model": model and model | {"modelID": model["id"]},
        "permission": [rule(r["action"], r["resource"], r["effect"]) for r in agent["permissions"]],
    }
