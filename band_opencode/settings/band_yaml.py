"""Reads the `agent_config.yaml` of Band's SDKs, for `init`."""

import re
from pathlib import Path

import yaml

from band_opencode.core.errors import SetupError
from band_opencode.settings.files import read_text

# The TypeScript SDK spells these in camelCase.
_FIELDS = {"apikey": "api_key", "agentid": "agent_id", "resturl": "rest_url", "wsurl": "ws_url"}


def read_agents(path: Path, flat_name: str) -> dict[str, dict[str, str]]:
    """The agents that have a key, by a name that our config accepts. An agent at the top level gets `flat_name`."""
    try:
        document = yaml.safe_load(read_text(path, str(path)))
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise SetupError(f"{path} is not valid YAML{place}. Check its quotes, and indent with spaces.") from None

    blocks = [*document.items(), (flat_name, document)] if isinstance(document, dict) else []
    shared_urls = {key: value for key, value in _fields(document).items() if key.endswith("_url")}
    agents: dict[str, dict[str, str]] = {}
    for label, block in blocks:
        fields = _fields(block)
        if "api_key" not in fields or (block is document and fields["api_key"] in _keys(agents)):
            continue
        name = usable_name(str(label)) or flat_name
        if name in agents:
            raise SetupError(f"Two agents in {path} would both be called {name}. Rename one, in ASCII.")
        agents[name] = shared_urls | fields
    if not agents:
        raise SetupError(f"{path} has no agent with an api_key. Fill one in, or pass --api-key-file instead.")
    return agents


def usable_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", label).strip("-_.")[:64]


def _keys(agents: dict[str, dict[str, str]]) -> set[str]:
    return {fields["api_key"] for fields in agents.values()}


def _fields(block: object) -> dict[str, str]:
    """Band's template leaves unused fields empty, or holding a <placeholder>."""
    if not isinstance(block, dict):
        return {}
    typed = {re.sub(r"[\W_]", "", str(key)).lower(): str(value or "").strip() for key, value in block.items()}
    return {field: typed[key] for key, field in _FIELDS.items() if typed.get(key) and not typed[key].startswith("<")}
