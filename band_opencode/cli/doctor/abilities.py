"""Checks what OpenCode offers a room in one directory: searching, the room's choices, our tools and our plugin."""

from collections.abc import AsyncIterator, Iterator

from band_opencode.cli.doctor import catalog
from band_opencode.cli.doctor.findings import Finding, ok, warn
from band_opencode.cli.doctor.running import Run, run_in
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.cli.doctor.visit import Use
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.config import Config
from band_opencode.opencode.process.plugin import PLUGIN, PURE
from band_opencode.opencode.project import Project
from band_opencode.opencode.v2.project import Project2

_FIND_RIPGREP = 'command -v rg || test -x "${XDG_CACHE_HOME:-$HOME/.cache}/opencode/bin/rg"'
_ADD_THE_PLUGIN = (
    f'Copy {PLUGIN} to where the server\'s account can read it, add "plugin": ["file:///that/folder"] to its '
    f"opencode.json, and start it again without --pure or {PURE}. `band-opencode install` writes a unit that loads it."
)


async def examine(project: Project, uses: list[Use], tools: ToolTrial, *, is_shared: bool) -> AsyncIterator[Finding]:
    yield await ripgrep(run_in(project.directory, project.run))
    if isinstance(project, Project2):  # OpenCode 1 refuses an invalid one by itself
        await project.require_valid_config()
    config = await project.config()
    for use in uses:
        for finding in catalog.choices(use.agent.name, use.policy, config):
            yield finding
    prefixes = sorted({use.agent.mcp_server_name for use in uses})
    yield await tools.register(project, prefixes[0])
    yield await _plugin(project)
    if is_shared:
        for finding in _exposure(prefixes, config):
            yield finding


async def ripgrep(run: Run) -> Finding:
    if (await run(["sh", "-c", _FIND_RIPGREP])).exit_code == 0:
        return ok("ripgrep", "found")
    return warn(
        "ripgrep",
        "OpenCode will fetch it from GitHub at the first search, and cannot search if that fails. "
        "Install it: sudo apt install ripgrep",
    )


async def _plugin(project: Project) -> Finding:
    """The server's config would not tell: it lists a plugin that was skipped or failed."""
    try:
        is_loaded = await project.has_plugin()
    except Problem as problem:
        return warn("plugin", f"I could not tell whether it is loaded. {problem} If it is not: {_ADD_THE_PLUGIN}")
    if is_loaded:
        return ok("plugin", "loaded")
    return warn(
        "plugin",
        "It is not loaded, or is an older copy. Without it a line such as `cd . > file` runs unasked, and commands get "
        "the server's password. On OpenCode 1, rooms that ask for approval refuse subagents. "
        f"OpenCode 2 loses more guards: see docs/runtimes.md. {_ADD_THE_PLUGIN}",
    )


def _exposure(prefixes: list[str], config: Config) -> Iterator[Finding]:
    for prefix in prefixes:
        if catalog.offers(config, f"{prefix}_0123abcd_band_send_message"):
            yield warn(
                "tools",
                "Other sessions on this server are offered the Band tools. "
                f'Add "permission": {{"{prefix}_*": "deny"}} to its opencode.json.',
            )
