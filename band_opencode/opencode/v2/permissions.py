"""The permission rules that a room's session must have. Its subagents inherit them, after their own."""

from collections.abc import Sequence

from band_opencode.opencode.permissions import Rule, rule, tool_rules, with_default
from band_opencode.opencode.protocol import Json, ToolServer

_OUTSIDE = "external_directory"  # OpenCode 2 allows it unless it is told otherwise
_GATED = ("shell", "edit", _OUTSIDE)
# Where OpenCode itself sends the model: long outputs, those of background commands, and scratch files.
_OPENCODES_OWN_FOLDERS = ("*/opencode/tool-output/*", "*/opencode/shell/*", "/tmp/opencode/*")


def session_rules(tools: ToolServer, agent_rules: Sequence[Rule], must_ask: bool) -> list[Json]:
    rules = tool_rules(tools, agent_rules)
    # With these the model could move or rename any session, and remove any room's worktree.
    rules += [rule("opencode_session_*", "*", "deny"), rule("opencode_worktree_*", "*", "deny")]
    for permission in _GATED:
        default, *exceptions = with_default(permission, agent_rules, "ask" if must_ask else "allow")
        if permission == _OUTSIDE and default["action"] == "ask":
            exceptions[:0] = [rule(_OUTSIDE, folder, "allow") for folder in _OPENCODES_OWN_FOLDERS]
        # Repeating that all is allowed would only lift a subagent's own bans.
        rules += exceptions if default["action"] == "allow" else [default, *exceptions]
    # Every subagent comes to the bridge, which keeps it from outliving the turn.
    for_subagents = with_default("subagent", agent_rules, "ask")
    rules += [r | {"action": "ask"} if r["action"] == "allow" else r for r in for_subagents]
    return [{"action": r["permission"], "resource": r["pattern"], "effect": r["action"]} for r in rules]


def with_asks(rules: list[Json]) -> list[Json]:
    """A session's rules, made to ask wherever a room that asks would."""
    asks = [{"action": permission, "resource": "*", "effect": "ask"} for permission in _GATED]
    return [ask for ask in asks if ask not in rules] + rules
