"""OpenCode's permission rules. It applies the last one that matches."""

from collections.abc import Sequence

from band_opencode.core.asks.grants import matches
from band_opencode.opencode.protocol import ToolServer

Rule = dict[str, str]


def rule(permission: str, pattern: str, action: str) -> Rule:
    return {"permission": permission, "pattern": pattern, "action": action}


BLANKET = rule("*", "*", "allow")  # OpenCode's default, and `"permission": "allow"`: it decides nothing for a room


def tool_rules(tools: ToolServer, agent_rules: Sequence[Rule]) -> list[Rule]:
    """Hide every agent's Band tools, and show this one's."""
    hidden = [rule(f"{namespace}_*", "*", "deny") for namespace in tools.namespaces]
    return [*hidden, rule(f"{tools.name}_*", "*", "allow"), *_denied_tools(tools, agent_rules)]


def action_for(permission: str, subject: str, rules: Sequence[Rule]) -> str:
    applying = (r for r in reversed(rules) if matches(permission, r["permission"]) and matches(subject, r["pattern"]))
    return next((r["action"] for r in applying), "ask")


def _denied_tools(tools: ToolServer, agent_rules: Sequence[Rule]) -> list[Rule]:
    """The operator's denies of single Band tools. A deny of all of them is meant for other sessions."""
    names = (r["permission"] for r in agent_rules if r["action"] == "deny" and r["pattern"] == "*")
    ours = (tools.name + name if name.startswith("*") else name for name in names)
    return [rule(n, "*", "deny") for n in ours if n.startswith(tools.namespaces) and not matches(f"{tools.name}_", n)]


def with_default(permission: str, agent_rules: Sequence[Rule], otherwise: str) -> list[Rule]:
    """The agent's own rules for a permission, and `otherwise` wherever they only allow everything."""
    return in_force(permission, [rule(permission, "*", otherwise), *(r for r in agent_rules if r != BLANKET)])


def in_force(permission: str, rules: Sequence[Rule]) -> list[Rule]:
    """The last catch-all for a permission, and the rules after it. Subagents would inherit even overridden denies."""
    found = [rule(permission, "*", "ask")]
    for r in rules:
        if matches(permission, r["permission"]):
            own = rule(permission, r["pattern"], r["action"])
            found = [own] if own["pattern"] == "*" else [*found, own]
    return found
