"""OpenCode 2 skips a config file or a setting that is invalid, deny rules included, and tells only its log.

So what each file says is compared with what OpenCode kept of it.
"""

from pathlib import PurePosixPath
from typing import Any

from band_opencode.core.output.text import code
from band_opencode.opencode.process.plugin import CONFIG, read_config
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v2 import terminal
from band_opencode.opencode.v2.api import Location

_FILE_NAMES = ("opencode.json", "opencode.jsonc")
# The files after `--` are the project's.
_READ = f"""
without_project=${{OPENCODE_CONFIG_PROJECT_DISABLE-$OPENCODE_DISABLE_PROJECT_CONFIG}}
for file in "$OPENCODE_CONFIG" "$@"; do
    case $file,$without_project in
        --,1 | --,[Tt][Rr][Uu][Ee]) break ;;
        /*) [ -f "$file" ] && printf '%s\\0%s\\0' "$file" "$(cat "$file" || echo unreadable)"
    esac
done
printf '%s\\0%s' {CONFIG} "${CONFIG}"
"""
# OpenCode gathers the entries of these settings under one name.
_GATHERED = {
    "permissions": ("permission", "permissions", "tools"),
    "policies": ("policies", "enabled_providers", "disabled_providers"),
    "plugins": ("plugin", "plugins"),
    "instructions": ("instructions",),
    "agents": ("agent", "agents", "mode"),
    "commands": ("command", "commands"),
    "providers": ("provider", "providers"),
}
# Valid settings, mostly OpenCode 1's, that it renames or has no use for.
_NOT_COMPARED = """
attachment autoshare autoupdate compaction experimental keybinds layout logLevel mcp reference server small_model
snapshot subagent_depth theme tui
"""


async def find(location: Location) -> str | None:
    """Words for the first config that is not wholly in force. They never quote it, since it may hold keys."""
    entries = await location.get("/config")
    kept: dict[str, Json] = {}
    for entry in entries:
        if entry["type"] == "document" and "integrationID" not in entry:
            kept.setdefault(entry.get("path", CONFIG), {}).update(entry["info"])
    directory = PurePosixPath(location.directory)
    folders = [entry["path"] for entry in entries if entry["type"] == "directory"]
    files = [f"{folder}/{name}" for folder in folders for name in _FILE_NAMES]
    searched = (folder / inside for folder in (directory, *directory.parents) for inside in ("", ".opencode"))
    of_project = [str(folder / name) for folder in searched for name in _FILE_NAMES]
    fields = (await terminal.run(location, ("sh", "-c", _READ, "sh", *files, "--", *of_project))).split("\0")
    texts = dict(zip(fields[::2], fields[1::2], strict=False))
    # A file that is reached under two names is loaded under one.
    kept_by_text = {text: kept[source] for source, text in texts.items() if source in kept}
    for source, text in texts.items():
        if fault := fault_in(text, kept_by_text.get(text)):
            return f"OpenCode's config {code(source, 300)} {fault}, so OpenCode skips it. Repair that config."
    return None


def fault_in(text: str, kept: Json | None) -> str | None:
    try:
        written = read_config(text.removeprefix("\ufeff"))
    except ValueError:
        is_valid_with_variables = kept is not None and ("{env:" in text or "{file:" in text)
        return None if is_valid_with_variables else "is not valid JSON"
    if kept is None or not isinstance(written, dict):
        return None if written == {} else "is not valid"
    written = {name: value for name, value in written.items() if value and not str(value).startswith("{env:")}
    for kept_as, names in _GATHERED.items():
        if _count(kept_as, [written.pop(name) for name in names if name in written]) > len(kept.get(kept_as, ())):
            return f"has an invalid entry among its {kept_as}"
    return "has an unknown or invalid setting" if written.keys() - kept.keys() - set(_NOT_COMPARED.split()) else None


def _count(kept_as: str, values: list[Any]) -> int:
    """How many entries these settings should come to."""
    if kept_as == "permissions":
        return sum(map(_count_rules, values))
    names = {name for value in values if isinstance(value, dict) for name in value}
    return len(names) + sum(len(v) if isinstance(v, list) else 1 for v in values if not isinstance(v, dict))


def _count_rules(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_count_rules, value.values()))
    return len(value) if isinstance(value, list) else 1
