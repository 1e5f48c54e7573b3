"""The permission rules that a room's session must have. OpenCode applies the last rule that matches."""

from collections.abc import Sequence
from typing import Any

from band_opencode.core.asks.grants import matches
from band_opencode.runtimes.api1.api import Instance
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.http.rules import BLANKET, Rule, in_force, tool_rules, with_default
from band_opencode.runtimes.protocol import ToolServer

GATED = ("bash", "edit")


def session_rules(tools: ToolServer, agent_rules: Sequence[Rule], is_attended: bool) -> list[Rule]:
    rules = tool_rules(tools, agent_rules)
    for permission in GATED:
        wanted = with_default(permission, agent_rules, "ask" if is_attended else "allow")
        # Subagents inherit a session's denies without their exceptions, so rules that are right are not repeated.
        if wanted != in_force(permission, agent_rules):
            rules += wanted
    # Every `task` comes to the bridge, which checks that it stays in the room's own tree of sessions.
    task_rules = with_default("task", agent_rules, "ask")
    rules += [{**r, "action": "ask"} if r["action"] == "allow" else r for r in task_rules]
    return rules


def is_gated(agent_rules: Sequence[Rule]) -> bool:
    """Whether a subagent, which inherits no asks, has its own for commands, edits and subagents."""
    can_nest = any(r["permission"] == "task" for r in agent_rules)  # OpenCode denies it to the others
    if can_nest and any(r["action"] == "allow" for r in in_force("task", agent_rules)):
        return False
    return all(in_force(permission, agent_rules)[0]["action"] != "allow" for permission in GATED)


def lifts_a_ban(agent_rules: Sequence[Rule], subagent_rules: Sequence[Rule]) -> bool:
    """Whether `plan`, say, could edit by handing the work to this subagent."""
    return any(_is_banned(name, agent_rules) and not _is_banned(name, subagent_rules) for name in GATED)


def _is_banned(permission: str, agent_rules: Sequence[Rule]) -> bool:
    return with_default(permission, agent_rules, "allow")[0]["action"] == "deny"


def names_subagent(agent_rules: Sequence[Rule], subagent: str) -> str | None:
    """The action of the operator's own `task` rule for a subagent, if there is one. Allowing all names none."""
    own = (r for r in reversed(agent_rules) if matches("task", r["permission"]) and r | {"permission": "*"} != BLANKET)
    return next((r["action"] for r in own if matches(subagent, r["pattern"])), None)


async def enforce(instance: Instance, session: dict[str, Any], rules: list[Rule]) -> None:
    """Make an idle session's rules exactly these. PATCH only appends; a prompt's `tools` map replaces."""
    if session.get("permission") == rules:
        return
    path = route("session", session["id"])
    reset = {"noReply": True, "parts": [], "tools": {rules[0]["permission"]: False}}
    message = await instance.post(f"{path}/message", reset)
    await instance.call("PATCH", path, {"permission": rules[1:]})
    await instance.call("DELETE", path + route("message", message["info"]["id"]))
