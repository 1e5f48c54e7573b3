"""Our OpenCode plugin, and how an OpenCode that we start is made to load it."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import structlog

log = structlog.get_logger()

PLUGIN = Path(__file__).with_name("opencode_plugin")  # OpenCode 2 loads only a folder
PLUGIN_FILE = PLUGIN / "index.js"
CONFIG = "OPENCODE_CONFIG_CONTENT"
PURE = "OPENCODE_PURE"
# It sets this to 1 for every command. The name changes when an older copy of the plugin would no longer do.
LOADED = "BAND_OPENCODE_PLUGIN_REVISION_2"
# On OpenCode 1, a session's deny of this made-up permission names, as its pattern, one that its subagents must ask for.
FOR_SUBAGENTS = "subagents_must_ask"
# It puts this command, which does nothing, before a shell line that OpenCode would not ask about.
MARK_PATTERN, MARK_ALWAYS = "BAND_OPENCODE=ask :", ": *"  # as an ask lists it
MARK = f"{MARK_PATTERN};\n"
# With any plugin, OpenCode waits for an npm install in its config folders. Offline, npm's retries take 70 s.
# npm reads this name in any case. The odd one lets the plugin empty it for commands, and leave the operator's own.
NO_NPM_RETRIES = {"Npm_Config_Fetch_Retries": "0"}

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")


def read_config(text: str) -> Any:
    """OpenCode's JSON may have comments and trailing commas. Raises `ValueError`."""
    return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)).strip() or "{}")


def with_plugin(
    environment: Mapping[str, str], plugins: Sequence[Path] = (PLUGIN,), **settings: object
) -> dict[str, str]:
    """OpenCode adds these plugins to those of its config files. Ours is last, to see a line as the others leave it."""
    try:
        config = read_config(environment.get(CONFIG, "")) | settings
        config["plugin"] = [*config.get("plugin", ()), *(plugin.as_uri() for plugin in plugins)]
    except (ValueError, TypeError, AttributeError):
        log.warning(f"{CONFIG} is not a JSON object, so OpenCode starts without the plugin that makes `> file` ask")
        return dict(environment)
    if environment.get(PURE, "").lower() not in ("", "0", "false"):
        log.warning(f"{PURE} is ignored: it would switch off the plugin that makes `> file` ask")
    kept = {name: value for name, value in environment.items() if name != PURE}
    return NO_NPM_RETRIES | kept | {CONFIG: json.dumps(config, ensure_ascii=False)}
