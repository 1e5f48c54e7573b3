"""The permission rules that a room's session must have. OpenCode applies the last rule that matches."""

from collections.abc import Sequence
from typing import Any

from band_opencode.core.asks.grants import matches
from band_opencode.opencode.client import route
from band_opencode.opencode.permissions import BLANKET, Rule, in_force, rule, tool_rules, with_default
from band_opencode.opencode.process.plugin import FOR_SUBAGENTS
from band_opencode.opencode.protocol import ToolServer
from band_opencode.opencode.v1.api import Instance

GATED = ("bash", "edit")
HAS_SUBAGENT_RULES = rule(FOR_SUBAGENTS, "task", "deny")  # every room's session has this one


def session_rules(tools: ToolServer, agent_rules: Sequence[Rule], must_ask: bool) -> list[Rule]:
    rules = tool_rules(tools, agent_rules)
    for permission in GATED:
        wanted = with_default(permission, agent_rules, "ask" if must_ask else "allow")
        # Subagents inherit a session's denies without their exceptions, so rules that are right are not repeated.
        if wanted != in_force(permission, agent_rules):
            rules += wanted
        if must_ask and wanted[0]["action"] != "allow":
            rules.append(rule(FOR_SUBAGENTS, permission, "deny"))
    # Every `task` comes to the bridge, which checks that it stays in the room's own tree of sessions.
    task_rules = with_default("task", agent_rules, "ask")
    rules += [{**r, "action": "ask"} if r["action"] == "allow" else r for r in task_rules]
    return [*rules, HAS_SUBAGENT_RULES]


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
