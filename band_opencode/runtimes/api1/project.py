"""What OpenCode holds in memory for one directory, and forgets on a restart or reload: its config and our tools."""

import asyncio
from contextlib import suppress

from band_opencode.core import secret_files
from band_opencode.core.model.choices import Model
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.http.client import BadConfig
from band_opencode.runtimes.http.config import Config, selectable_modes
from band_opencode.runtimes.http.project import MAX_SECRET_FILES, BaseProject
from band_opencode.runtimes.http.wording import MOVED, cannot_open
from band_opencode.runtimes.protocol import Json, ToolServer


async def connect_tools(instance: Instance, name: str, url: str, token: str) -> Json:
    """Have OpenCode connect to an MCP server. The result has a `status`, and after a failure an `error`."""
    remote = {"type": "remote", "url": url, "headers": {"Authorization": f"Bearer {token}"}, "oauth": False}
    result: Json = (await instance.post("/mcp", {"name": name, "config": remote})).get(name, {})
    return result


async def require(instance: Instance, remedy: str = MOVED) -> list[Json]:
    """What the directory holds. OpenCode goes on working in one that is gone, and its first write makes it again."""
    try:
        return list(await instance.get("/file", path="."))
    except (Unreachable, BadConfig):
        raise
    except Problem as problem:
        await instance.unload()
        raise cannot_open(instance.directory, remedy, problem.code) from problem


class Project(BaseProject):
    def __init__(self, instance: Instance, secrets: Secrets) -> None:
        super().__init__()
        self.instance = instance
        self._secrets = secrets
        self._config: Config | None = None

    def invalidate(self) -> None:
        self._config = None
        super().invalidate()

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

    async def ensure_tools(self, tools: ToolServer) -> None:
        """Before each prompt. The directory must still be there, too."""
        await self._learn_secrets(await require(self.instance))
        await self._connect(tools)

    async def _learn_secrets(self, entries: list[Json]) -> None:
        """From `.env` and its like at the top of the directory, before a command can print them without naming it."""
        names = [
            entry["name"] for entry in entries if entry["type"] == "file" and secret_files.is_secret(entry["name"])
        ]
        for name in names[:MAX_SECRET_FILES]:
            with suppress(Problem):
                file = await self.instance.get("/file/content", path=name)
                self._secrets.add_found(secret_files.values_in(file["content"]))

    async def _status_of(self, tools: ToolServer) -> Json:
        return dict((await self.instance.get("/mcp")).get(tools.name, {}))

    async def _register(self, tools: ToolServer, url: str) -> Json:
        self._config = None  # a missing registration means a new instance, which may have a new config
        return await connect_tools(self.instance, tools.name, url, tools.token)


def _model(model: Json) -> Model:
    takes = model.get("capabilities", {}).get("input", {})
    media = tuple(kind for kind in ("image", "pdf") if takes.get(kind))
    return Model(tuple(model.get("variants") or ()), media, model.get("limit", {}).get("context") or None)
