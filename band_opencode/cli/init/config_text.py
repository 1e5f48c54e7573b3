"""A config as `init` writes it."""

import json
from collections.abc import Mapping
from typing import Any

Agents = dict[str, dict[str, str]]

# The keys that a new config shows: the value that stands in a commented line, and what the key is for.
BAND_KEYS = {"rest_url": ("https://app.band.ai", ""), "ws_url": (None, "")}
_OPENCODE_KEYS = {"base_url": ("http://127.0.0.1:4096", "where `opencode serve` listens")}
_DEFAULT_KEYS = {
    "runtime": ("serve", "or acp: one OpenCode process for each room"),
    "provider_id": ("anthropic", "set both, or leave the model to OpenCode"),
    "model_id": ("claude-sonnet-4-5", "`opencode models` lists them"),
    "approval_mode": ("manual", "or auto_accept, auto_decline"),
    "confine": (True, "a sandbox; unset, rooms that run commands unapproved get one"),
    "approvers": (["@teammate"], "who may approve, besides the agent's owner"),
    "allowed_senders": (["@you", "@teammate"], "who may give it work; unset, everyone in a room with an approver"),
    "daily_budget_usd": (20, "for each agent; unset, 50 if it works unattended"),
    "isolation": ("shared", "or worktree: a git branch for each task"),
    "check_command": (None, "with worktrees: it must pass before a push"),
    "narration": ("tools", "or quiet, verbose"),
}


def render(choices: Mapping[str, Any], examples: Mapping[str, Any], agents: Agents) -> str:
    lines = ["# band-opencode's config. Keep it private. Check it with `band-opencode doctor` after a change."]
    for heading, keys in (("band", BAND_KEYS), ("opencode", _OPENCODE_KEYS), ("defaults", _DEFAULT_KEYS)):
        lines += ["", f"[{heading}]"]
        for key, (example, purpose) in keys.items():
            if value := choices.get(key) or examples.get(key) or example:
                setting = f"{key} = {as_value(value)}"
                line = setting if choices.get(key) else f"# {setting}"
                lines.append(f"{line:<44} # {purpose}" if purpose else line)
    shown = BAND_KEYS | _OPENCODE_KEYS | _DEFAULT_KEYS
    lines += [f"{key} = {as_value(value)}" for key, value in choices.items() if key not in shown]
    lines += ["", "# An agent's table may also hold any key of [defaults]."]
    for name, own in agents.items():
        lines += [f"[agents.{as_key(name)}]", *(f"{key} = {as_value(value)}" for key, value in own.items()), ""]
    return "\n".join(lines)


def as_value(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_key(name: str) -> str:
    return name if name.isascii() and name.replace("-", "_").isidentifier() else as_value(name)
