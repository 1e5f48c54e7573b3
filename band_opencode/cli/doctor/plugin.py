"""Whether a server has loaded our plugin. Its config would not tell: it lists a plugin that was skipped or failed."""

from band_opencode.cli.doctor.findings import Finding, ok, warn
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.api1 import programs
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.process.plugin import LOADED, PLUGIN, PURE

TIMEOUT_S = 30
_ADD_IT = (
    f'Copy {PLUGIN} to where the server\'s account can read it, add "plugin": ["file:///that/folder"] to its '
    f"opencode.json, and start it again without --pure or {PURE}. `band-opencode install` writes a unit that loads it."
)


async def examine(instance: Instance) -> Finding:
    try:
        seen = await programs.run(instance, ["printenv", LOADED], TIMEOUT_S, environment={LOADED: ""})
    except Problem as problem:
        return warn("plugin", f"I could not tell whether it is loaded. {problem} If it is not: {_ADD_IT}")
    if seen.output.strip() == "1":
        return ok("plugin", "loaded")
    return warn(
        "plugin",
        f"It is not loaded, so a line such as `> file` runs unasked, and commands get the server's password. {_ADD_IT}",
    )
