"""Whether a server has loaded our plugin. Its config would not tell: it lists a plugin that was skipped or failed."""

from band_opencode.cli.doctor.directories import Directory
from band_opencode.cli.doctor.findings import Finding, ok, warn
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.process.plugin import PLUGIN, PURE

_ADD_IT = (
    f'Copy {PLUGIN} to where the server\'s account can read it, add "plugin": ["file:///that/folder"] to its '
    f"opencode.json, and start it again without --pure or {PURE}. `band-opencode install` writes a unit that loads it."
)


async def examine(directory: Directory) -> Finding:
    try:
        is_loaded = await directory.has_plugin()
    except Problem as problem:
        return warn("plugin", f"I could not tell whether it is loaded. {problem} If it is not: {_ADD_IT}")
    if is_loaded:
        return ok("plugin", "loaded")
    return warn(
        "plugin",
        "It is not loaded, so a line such as `cd . > file` runs unasked, and commands get the server's password. "
        f"OpenCode 2 loses more guards: see docs/runtimes.md. {_ADD_IT}",
    )
