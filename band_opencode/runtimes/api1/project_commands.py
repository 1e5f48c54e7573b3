"""Lists a project's commands and skills. OpenCode's own route for running one would expand chat text in a shell."""

from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.runtimes.api1.project import Project
from band_opencode.runtimes.http.rules import action_for
from band_opencode.runtimes.http.wording import load_skill


async def read(project: Project, mode: str | None) -> dict[str, ProjectCommand]:
    config = await project.config(fresh=True)
    rules = config.rules(mode if mode in config.agents else None)  # an unknown mode is reported before the prompt
    found = {}
    for command in await project.instance.get("/command"):
        name, template = command["name"], command.get("template")
        action = action_for("skill", name, rules) if command.get("source") == "skill" else "allow"
        if action == "ask":  # the model's own tool asks, which filling it in here would get round
            template = load_skill(name)
        if action != "deny" and isinstance(template, str):  # an MCP server's prompt has no template to show
            found[name.lower()] = ProjectCommand(command.get("description") or "", template)
    return found
