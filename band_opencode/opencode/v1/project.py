"""What OpenCode 1 holds in memory for one directory, and forgets on a restart or reload."""

import asyncio
from functools import partial

from band_opencode.core.jobs import Finished, RunProgram
from band_opencode.core.model.choices import Model
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.opencode.client import BadConfig, route
from band_opencode.opencode.config import Config, selectable_modes
from band_opencode.opencode.permissions import action_for
from band_opencode.opencode.process.plugin import LOADED
from band_opencode.opencode.project import Project, RecentWork, remote_tools
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.server import Server
from band_opencode.opencode.v1 import programs, snapshots
from band_opencode.opencode.v1.api import Instance
from band_opencode.opencode.v1.waiting import WaitingSessions
from band_opencode.opencode.wording import MOVED, cannot_open, load_skill

PLUGIN_CHECK_TIMEOUT_S = 60


class Project1(Project):
    def __init__(self, server: Server, instance: Instance) -> None:
        super().__init__(instance.directory, server.secrets)
        self.server = server
        self.instance = instance
        self.waiting = WaitingSessions(server, instance)
        self.recent_work = RecentWork(
            partial(instance.get, "/session/status"), partial(instance.get, "/session", scope="project", roots="true")
        )
        self._config: Config | None = None

    def invalidate(self) -> None:
        self._config = None
        self.recent_work.forget()
        super().invalidate()

    async def require(self, remedy: str = MOVED) -> list[str]:
        """OpenCode goes on working in a directory that is gone, and its first write makes it again."""
        try:
            return [entry["name"] for entry in await self.instance.get("/file", path=".") if entry["type"] == "file"]
        except (Unreachable, BadConfig):
            raise
        except Problem as problem:
            await self.instance.unload()
            raise cannot_open(self.directory, remedy, problem.code) from problem

    async def read_file(self, name: str) -> str:
        return str((await self.instance.get("/file/content", path=name))["content"])

    async def real_path(self) -> str:
        return str((await self.instance.get("/path"))["directory"])

    async def config(self, fresh: bool = False) -> Config:
        if fresh or self._config is None:
            get = self.instance.get
            providers, agents, settings = await asyncio.gather(get("/config/providers"), get("/agent"), get("/config"))
            models: dict[str, Model] = {}
            for provider in providers["providers"]:
                self._secrets.add(str(provider.get("key") or ""), str(provider.get("options", {}).get("apiKey") or ""))
                models |= {f"{provider['id']}/{name}": _model(model) for name, model in provider["models"].items()}
            by_name = {agent["name"]: agent for agent in agents}
            default_mode = settings.get("default_agent") or next(iter(selectable_modes(by_name.values())), "build")
            self._config = Config(models, by_name, settings.get("model"), default_mode)
        return self._config

    async def read_commands(self, mode: str | None, is_confined: bool) -> dict[str, ProjectCommand]:
        config = await self.config(fresh=True)
        rules = config.rules(mode if mode in config.agents else None)  # an unknown mode is reported before the prompt
        found = {}
        for command in await self.instance.get("/command"):
            name, template = command["name"], command.get("template")
            action = action_for("skill", name, rules) if command.get("source") == "skill" else "allow"
            if action == "ask":  # the model's own tool asks, which filling it in here would get round
                template = load_skill(name)
            if action != "deny" and isinstance(template, str):  # an MCP server's prompt has no template to show
                found[name.lower()] = ProjectCommand(command.get("description") or "", template)
        return found

    async def run(self, job: RunProgram) -> Finished:
        return await programs.run(
            self.instance, job.argv, job.timeout_s, directory=job.directory, environment=job.environment
        )

    async def unload_if_idle(self) -> None:
        await self.instance.unload()
        self.invalidate()

    async def seed_snapshots(self) -> None:
        if (await self.instance.get("/config")).get("snapshot") is not False:
            await snapshots.seed(self.instance)

    async def has_plugin(self) -> bool:
        seen = await programs.run(self.instance, ["printenv", LOADED], PLUGIN_CHECK_TIMEOUT_S, environment={LOADED: ""})
        return seen.output.strip() == "1"

    async def connect_tools(self, name: str, url: str, token: str) -> Json:
        self._config = None  # a missing registration means a new instance, which may have a new config
        return dict(
            (await self.instance.post("/mcp", {"name": name, "config": remote_tools(url, token)})).get(name, {})
        )

    async def disconnect_tools(self, name: str) -> None:
        await self.instance.post(route("mcp", name, "disconnect"))

    async def _tools_status(self, name: str) -> Json:
        return dict((await self.instance.get("/mcp")).get(name, {}))


def _model(model: Json) -> Model:
    takes = model.get("capabilities", {}).get("input", {})
    media = tuple(kind for kind in ("image", "pdf") if takes.get(kind))
    return Model(tuple(model.get("variants") or ()), media, model.get("limit", {}).get("context") or None)
