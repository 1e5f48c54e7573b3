"""Lists a project's commands and skills. OpenCode's own route for running one would expand chat text in a shell."""

from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.runtimes.api1.api import Instance


async def read(instance: Instance) -> dict[str, ProjectCommand]:
    return {
        command["name"].lower(): ProjectCommand(command.get("description") or "", command["template"])
        for command in await instance.get("/command")
        if isinstance(command.get("template"), str)  # an MCP server's prompt has none to show
    }
