"""What the checks ask of a server about one directory, in each version's own way."""

from collections.abc import Sequence

from band_opencode.core.jobs import Finished
from band_opencode.core.model.problems import Problem, Unreachable
from band_opencode.core.secrets import Secrets
from band_opencode.runtimes.api1 import api as api1
from band_opencode.runtimes.api1 import programs as programs1
from band_opencode.runtimes.api1 import project as project1
from band_opencode.runtimes.http.client import BadConfig, route
from band_opencode.runtimes.http.config import Config
from band_opencode.runtimes.process.plugin import LOADED
from band_opencode.runtimes.protocol import Json
from band_opencode.runtimes.serve2 import api as api2
from band_opencode.runtimes.serve2 import programs as programs2
from band_opencode.runtimes.serve2 import project as project2

PROGRAM_TIMEOUT_S = 60


class OnVersion1:
    def __init__(self, api: api1.Api, path: str, secrets: Secrets) -> None:
        self.path = path
        self._instance = api1.Instance(api, path)
        self._project = project1.Project(self._instance, secrets)

    async def can_open(self) -> bool:
        try:
            await project1.require(self._instance)
        except (Unreachable, BadConfig):
            raise
        except Problem:
            return False
        return True

    async def run(self, argv: Sequence[str]) -> Finished:
        return await programs1.run(self._instance, argv, PROGRAM_TIMEOUT_S)

    async def is_repository(self) -> bool:
        return bool((await self._instance.get("/project/current")).get("vcs") == "git")

    async def config(self) -> Config:
        return await self._project.config()

    async def try_tools(self, name: str, url: str, token: str) -> Json:
        try:
            return await project1.connect_tools(self._instance, name, url, token)
        finally:
            await self._instance.post(route("mcp", name, "disconnect"))

    async def has_plugin(self) -> bool:
        seen = await programs1.run(self._instance, ["printenv", LOADED], PROGRAM_TIMEOUT_S, environment={LOADED: ""})
        return seen.output.strip() == "1"


class OnVersion2:
    def __init__(self, api: api2.Api, path: str, secrets: Secrets) -> None:
        self.path = path
        self._location = api2.Location(api, path)
        self._project = project2.Project(self._location, secrets)

    async def can_open(self) -> bool:
        try:
            await project2.require(self._location)
        except Unreachable:
            raise
        except Problem:
            return False
        return True

    async def run(self, argv: Sequence[str]) -> Finished:
        return await programs2.run(self._location, argv, PROGRAM_TIMEOUT_S)

    async def is_repository(self) -> bool:
        return not (await self.run(["git", "rev-parse"])).exit_code

    async def config(self) -> Config:
        return await self._project.config()

    async def try_tools(self, name: str, url: str, token: str) -> Json:
        try:
            return await project2.connect_tools(self._location, name, url, token)
        finally:
            await self._location.send("DELETE", route("experimental", "mcp", name))

    async def has_plugin(self) -> bool:
        return await self._project.has_plugin()


Directory = OnVersion1 | OnVersion2


def directory_on(api: api1.Api | api2.Api, path: str, secrets: Secrets) -> Directory:
    return OnVersion1(api, path, secrets) if isinstance(api, api1.Api) else OnVersion2(api, path, secrets)
