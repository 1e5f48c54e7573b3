"""Checks of one agent's key, rooms, tools and policy."""

import math
from collections.abc import Iterator

from band_opencode.cli.doctor.findings import Finding, fail, ok, warn
from band_opencode.cli.doctor.rooms import Rooms
from band_opencode.cli.identity import identify
from band_opencode.core.errors import SetupError
from band_opencode.core.policy import Policy
from band_opencode.settings import AgentSettings, Settings
from band_opencode.tools.custom import load_custom_tools


async def examine(settings: Settings, agent: AgentSettings, rooms: Rooms) -> list[Finding]:
    risks = list(_risks(agent, agent.policy))
    for room_id, policy in agent.rooms.items():
        own = [risk for risk in _risks(agent, policy) if risk not in risks]
        risks += [warn(f"{risk.check} in room {room_id}", risk.detail) for risk in own]
    findings = await _key(settings, agent)
    if findings[0].status == "ok":
        findings += [finding async for finding in rooms.examine()]
    return [*findings, *_custom_tools(agent), *risks]


async def _key(settings: Settings, agent: AgentSettings) -> list[Finding]:
    try:
        identity = await identify(settings, agent)
    except SetupError as error:
        return [fail(f"{agent.name} key", str(error))]
    return [
        ok(f"{agent.name} key", f"Band knows it as @{identity.person.label}"),
        *(
            warn(f"{agent.name} capabilities", f"Band has {name} switched off for it. Remove that capability.")
            for name in sorted(agent.capabilities)
            if not identity.may_use(name)
        ),
    ]


def _custom_tools(agent: AgentSettings) -> Iterator[Finding]:
    check = f"{agent.name} custom tools"
    try:
        if tools := load_custom_tools(agent.custom_tools, agent.mcp_server_name):
            yield ok(check, ", ".join(tool.name for tool in tools))
    except SetupError as error:
        yield fail(check, str(error))


def _risks(agent: AgentSettings, policy: Policy) -> Iterator[Finding]:
    check = f"{agent.name} policy"
    open_to_all = policy.allowed_senders is None or "*" in policy.allowed_senders
    is_one_room_in_a_sandbox = policy is not agent.policy and policy.is_confined
    if policy.approval_mode == "auto_accept" and open_to_all and not is_one_room_in_a_sandbox:
        yield warn(check, "auto_accept gives a shell to everyone in the room. Name them in allowed_senders.")
    if policy.is_unattended and not policy.is_confined:
        yield warn(check, "With confine = false, the model can do unapproved whatever OpenCode's account can.")
    if (policy.network is False or policy.network_allow) and not policy.is_confined:
        yield warn(check, "Its network keys have no effect in a room that is not confined. Set confine = true.")
    if policy.is_unattended and agent.daily_budget_usd == math.inf:
        yield warn(check, "With daily_budget_usd = inf, nothing limits what it spends unapproved.")
    if policy.approval_mode == "manual" and policy.approval_timeout_reply != "reject":
        yield warn(check, 'An ask that nobody answers is approved. Set approval_timeout_reply = "reject".')
    if bool(policy.provider_id) != bool(policy.model_id):
        yield warn(check, "A model is used only with both provider_id and model_id. Set the other one.")
