"""The permission rules that a room's session must have. OpenCode applies the last rule that matches."""

from collections.abc import Sequence
from typing import Any

from band_opencode.core.asks import matches
from band_opencode.runtimes import ToolServer
from band_opencode.runtimes.serve.api import Instance, route

Rule = dict[str, str]
GATED = ("bash", "edit")


def rule(permission: str, pattern: str, action: str) -> Rule:
    return {"permission": permission, "pattern": pattern, "action": action}


def session_rules(tools: ToolServer, agent_rules: Sequence[Rule], is_attended: bool) -> list[Rule]:
    rules = [rule(f"{namespace}_*", "*", "deny") for namespace in tools.namespaces]
    rules.append(rule(f"{tools.name}_*", "*", "allow"))
    for permission in GATED if is_attended else ():
        rules += _floor(permission, agent_rules)
    # Every `task` comes to the bridge, which checks that it stays in the room's own family of sessions.
    rules += [{**r, "action": "ask"} if r["action"] == "allow" else r for r in _floor("task", agent_rules)]
    return rules


def _floor(permission: str, agent_rules: Sequence[Rule]) -> list[Rule]:
    """The agent's own rules for a permission, with "ask" wherever they only allowed everything."""
    floor = [rule(permission, "*", "ask")]
    for r in agent_rules:
        if matches(permission, r["permission"]):
            own = rule(permission, r["pattern"], "ask" if r == rule("*", "*", "allow") else r["action"])
            # A catch-all overrides all before it. Leaving those out matters: subagents inherit even overridden denies.
            floor = [own] if own["pattern"] == "*" else [*floor, own]
    return floor


def is_gated(agent_rules: Sequence[Rule]) -> bool:
    """Whether a subagent, which inherits no asks, has its own for commands and edits."""
    return all(_default_action(permission, agent_rules) != "allow" for permission in GATED)


def _default_action(permission: str, agent_rules: Sequence[Rule]) -> str:
    catch_alls = (r for r in reversed(agent_rules) if r["pattern"] == "*" and matches(permission, r["permission"]))
    return next((r["action"] for r in catch_alls), "ask")


def names_subagent(agent_rules: Sequence[Rule], subagent: str) -> str | None:
    """The action of the operator's own `task` rule for a subagent, if there is one."""
    for r in reversed(agent_rules):
        if matches("task", r["permission"]) and matches(subagent, r["pattern"]):
            return None if r == rule("*", "*", "allow") else r["action"]
    return None


async def enforce(instance: Instance, session: dict[str, Any], rules: list[Rule]) -> None:
    """Make an idle session's rules exactly these. PATCH only appends; a prompt's `tools` map replaces."""
    if session.get("permission") == rules:
        return
    path = route("session", session["id"])
    reset = {"noReply": True, "parts": [], "tools": {rules[0]["permission"]: False}}
    message = await instance.post(f"{path}/message", reset)
    await instance.call("PATCH", path, {"permission": rules[1:]})
    await instance.call("DELETE", path + route("message", message["info"]["id"]))
