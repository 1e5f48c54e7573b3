"""Has OpenCode connect to our tools, as it must before every turn."""

from secrets import token_urlsafe
from typing import NoReturn

from band_opencode.band.rest import BandRest
from band_opencode.cli.doctor.findings import Finding, fail, ok
from band_opencode.core.model.chat import Identity, Person
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.project import Project
from band_opencode.tools.caller import ToolError
from band_opencode.tools.endpoint import ToolEndpoint
from band_opencode.tools.toolbox import Toolbox


class ToolTrial:
    """The real tool endpoint, with tools that refuse every call."""

    def __init__(self, rest: BandRest, secrets: Secrets) -> None:
        async def refuse(*_args: object, **_kwargs: object) -> NoReturn:
            raise ToolError("These tools are only being tested.")

        self._token = token_urlsafe()
        self._endpoint = ToolEndpoint()
        nobody = Identity(Person("doctor"), "")
        self._endpoint.add(self._token, Toolbox(rest, nobody, (), (), refuse, secrets))

    async def register(self, project: Project, prefix: str) -> Finding:
        name = f"{prefix}_doctor"  # never an agent's name, since registering one again interrupts its calls
        try:
            outcome = await project.connect_tools(name, await self._endpoint.ensure(), self._token)
        finally:
            await project.disconnect_tools(name)
        if outcome.get("status") == "connected":
            return ok("tools", "OpenCode connects to them")
        return fail(
            "tools",
            f"OpenCode cannot connect to them ({outcome.get('error')}). "
            "Run both on one host, with 127.0.0.1 in OpenCode's NO_PROXY.",
        )

    async def aclose(self) -> None:
        await self._endpoint.close()
