"""Lists a project's commands and skills."""

import asyncio
import re
from secrets import token_hex

from band_opencode.core.model.project_commands import ProjectCommand
from band_opencode.opencode.config import Config
from band_opencode.opencode.permissions import action_for
from band_opencode.opencode.v2 import programs
from band_opencode.opencode.v2.api import Location
from band_opencode.opencode.wording import load_skill

READ_TIMEOUT_S = 20

_FRONT_MATTER = re.compile(r"\A---\r?\n(?:.*?\n)?---\r?\n", re.DOTALL)
_PRINT_FILES = 'marker=$1; shift; for file; do printf %s "$marker"; [ ! -f "$file" ] || cat "$file"; done'


async def read(location: Location, config: Config, mode: str | None, is_confined: bool) -> dict[str, ProjectCommand]:
    rules = config.rules(mode if mode in config.agents else None)  # an unknown mode is reported before the prompt
    skills, commands = await asyncio.gather(location.get("/skill"), location.get("/command"))
    found = {}
    for skill in skills:
        name, template = skill["id"], skill["content"]
        action = action_for("skill", name, rules)
        if action == "ask" or is_confined:  # filling it in here would get round the ask, or the confinement's guard
            template = load_skill(name)
        if action != "deny":
            found[name.lower()] = ProjectCommand(skill.get("description") or "", template)
    templates = await _templates(location, [command["name"] for command in commands])
    for command in commands:
        if template := templates.get(command["name"]):  # a built-in command has none to read
            found[command["name"].lower()] = ProjectCommand(command.get("description") or "", template)
    return found


async def _templates(location: Location, names: list[str]) -> dict[str, str]:
    """OpenCode lists only their names, so they are read where it finds them: in its config, and in files."""
    sources = await location.get("/config")  # the last has the highest priority
    in_config = (source["info"].get("commands", {}) for source in sources if source["type"] == "document")
    templates = {name: command["template"] for commands in in_config for name, command in commands.items()}
    config_folders = [source["path"] for source in sources if source["type"] == "directory"]
    folders = [f"{above}/{name}" for above in config_folders for name in ("command", "commands")]
    files = {f"{folder}/{name}.md": name for folder in folders for name in names}
    marker = token_hex(16)
    printed = await programs.run(location, ("sh", "-c", _PRINT_FILES, "sh", marker, *files), READ_TIMEOUT_S)
    # From the end, because too long an output loses its beginning.
    texts = zip(reversed(files.values()), reversed(printed.output.split(marker)[1:]), strict=False)
    return templates | {name: _FRONT_MATTER.sub("", text).strip() for name, text in reversed(list(texts)) if text}
