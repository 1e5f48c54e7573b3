"""What OpenCode holds for one directory: its config, which follows the files, and our tools, which it can forget."""

import asyncio
import time

from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.choices import Model
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.core.output.text import plain
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.client import BadConfig, route
from band_opencode.opencode.config import Config, selectable_modes
from band_opencode.opencode.permissions import rule
from band_opencode.opencode.project import Project, remote_tools
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v2 import programs, project_commands, skipped_config
from band_opencode.opencode.v2.api import Location
from band_opencode.opencode.wording import MOVED, cannot_open

PLUGIN_ID = "band-opencode"
RESOLVE_TIMEOUT_S = 30
CONNECT_TIMEOUT_S = 30
RELOADS_WITHIN_S = 0.5
TOOLS_OFFERED_AFTER_S = 0.3  # OpenCode takes up a new server's tools 0.1 s after it connects, and does not say so


class Project2(Project):
    def __init__(self, location: Location, secrets: Secrets) -> None:
        super().__init__(location.directory, secrets)
        self.location = location
        self._config: Config | None = None
        self._root: str | None = None
        self._real_path: str | None = None
        self._path_lock = asyncio.Lock()

    def invalidate(self) -> None:
        self._real_path = None
        super().invalidate()

    async def require(self, remedy: str = MOVED) -> list[str]:
        try:
            return [entry["path"] for entry in await self.location.get("/fs/list") if entry["type"] != "directory"]
        except Unreachable:
            raise
        except Problem as problem:
            raise cannot_open(self.directory, remedy) from problem

    async def read_file(self, name: str) -> str:
        return await self.location.read_file(name)

    async def real_path(self) -> str:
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

    async def read_commands(self, mode: str | None, is_confined: bool) -> dict[str, ProjectCommand]:
        return await project_commands.read(self.location, await self.config(fresh=True), mode, is_confined)

    async def run(self, job: RunProgram) -> Finished:
        return await programs.run(
            self.location, job.argv, job.timeout_s, directory=job.directory, environment=job.environment
        )

    async def unload_if_idle(self) -> None:
        api = self.location.api
        has_commands = any(shell["status"] == "running" for shell in await self.location.get("/shell"))
        sessions_here = {session["id"] for session in await api.get("/session", directory=self.directory)}
        if not has_commands and sessions_here.isdisjoint(await api.get("/session/active")):
            await self.location.send("DELETE", "/debug/location")

    async def _before_a_prompt(self, file_names: list[str]) -> None:
        await self.require_valid_config()
        await self.config(fresh=True)  # it follows the files
        await super()._before_a_prompt(file_names)

    async def require_valid_config(self) -> None:
        if not await skipped_config.find(self.location):
            return
        # The file may be newer than what OpenCode has. It reloads in a moment, or in a sandbox when it is made to.
        await asyncio.sleep(RELOADS_WITHIN_S)
        if not await skipped_config.find(self.location):
            return
        await self.unload_if_idle()
        if fault := await skipped_config.find(self.location):
            raise BadConfig(fault)

    async def connect_tools(self, name: str, url: str, token: str) -> Json:
        path = route("experimental", "mcp", name)
        # In code mode the model would find them only inside the `execute` tool.
        await self.location.send("PUT", path, {"config": remote_tools(url, token) | {"codemode": False}})
        if (status := await self._settled_status(name)).get("status") != "connected":
            # Given the config that it has already, OpenCode does not try again.
            await self.location.send("POST", f"{path}/connect")
            status = await self._settled_status(name)
        await asyncio.sleep(TOOLS_OFFERED_AFTER_S)
        return status

    async def disconnect_tools(self, name: str) -> None:
        await self.location.send("DELETE", route("experimental", "mcp", name))

    async def _settled_status(self, name: str) -> Json:
        """A directory that is still loading connects later."""
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while True:
            status = await self._tools_status(name)
            if status.get("status", "pending") != "pending" or time.monotonic() > deadline:
                return status
            await asyncio.sleep(0.05)

    async def _tools_status(self, name: str) -> Json:
        return next((server["status"] for server in await self.location.get("/mcp") if server["name"] == name), {})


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
