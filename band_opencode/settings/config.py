"""The file and the environment laid over each other. No secret is looked up yet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from band_opencode.core.model.forge import PUBLIC_FORGES
from band_opencode.core.policy import Policy
from band_opencode.settings import files
from band_opencode.settings.checker import Checker
from band_opencode.settings.document import read_document
from band_opencode.settings.sources import Keys, Table, Variables
from band_opencode.settings.tables import (
    AGENT_NAME,
    KEY_SOURCES,
    TRIGGER_NAME,
    AcpTable,
    AgentTable,
    BandTable,
    ForgeTable,
    HealthTable,
    OnlyAgentTable,
    OpenCodeTable,
    RoomTable,
    ScheduleTable,
    TopTable,
    WebhooksTable,
    WebhookTable,
)
from band_opencode.settings.wording import dotted

UNNAMED_AGENT = "agent"

_Section = TypeVar("_Section", bound=Table)


@dataclass(frozen=True, slots=True)
class AgentConfig:
    table: AgentTable
    policy: Policy
    rooms: dict[str, Policy]
    schedules: dict[str, ScheduleTable]
    webhooks: dict[str, WebhookTable]
    forge: ForgeTable | None

    @property
    def policies(self) -> tuple[Policy, ...]:
        return (self.policy, *self.rooms.values())


@dataclass(frozen=True, slots=True)
class Config:
    path: Path | None
    state_dir: Path | None
    log_level: str
    band: BandTable
    opencode: OpenCodeTable
    acp: AcpTable
    health: HealthTable
    webhooks: WebhooksTable
    agents: dict[str, AgentConfig]


def load_config(given: Path | None, environ: Mapping[str, str]) -> Config:
    """For commands that need no keys."""
    path = files.find_config(given, environ)
    checker = Checker(path, environ)
    config = checked_config(read_document(path, environ), path, checker)
    checker.finish()
    return config


def checked_config(document: dict[str, Any], path: Path | None, checker: Checker, wanted: Sequence[str] = ()) -> Config:
    top = _section(TopTable, document, "", checker)
    return Config(
        path=path,
        state_dir=Path(top.state_dir) if top.state_dir else None,
        log_level=top.log_level,
        band=_section(BandTable, top.band, "band", checker),
        opencode=_section(OpenCodeTable, top.opencode, "opencode", checker),
        acp=_section(AcpTable, top.acp, "acp", checker),
        health=_section(HealthTable, top.health, "health", checker),
        webhooks=_section(WebhooksTable, top.webhooks, "webhooks", checker),
        agents=_agents(top, checker, wanted),
    )


def _section(model: type[_Section], typed: Keys, where: str, checker: Checker) -> _Section:
    return model.layered(checker.table(model, typed, where), variables=checker.variables(model))


def _agents(top: TopTable, checker: Checker, wanted: Sequence[str]) -> dict[str, AgentConfig]:
    defaults = checker.table(AgentTable, top.defaults, "defaults")
    tables = top.agents
    variables = checker.variables(AgentTable if len(tables) > 1 else OnlyAgentTable)
    if loose := [key for key, table in tables.items() if not isinstance(table, dict)]:
        checker.report(f"[agents] holds {', '.join(loose)} directly. Give the agent a name: [agents.coder].")
        return {}
    if not tables:
        if checker.has_reported(["agents", *KEY_SOURCES], ""):
            return {}
        tables = {wanted[0] if wanted else UNNAMED_AGENT: {}}
        if "directory" not in defaults | variables.values:
            defaults |= checker.working_directory()
    agents = {name: _agent(name, typed, defaults, variables, checker) for name, typed in tables.items()}
    _check_between_agents(agents, checker)
    return agents


def _check_between_agents(agents: dict[str, AgentConfig], checker: Checker) -> None:
    for name, agent in agents.items():
        for other in {policy.worktree_of for policy in agent.policies if policy.worktree_of}:
            if other not in agents or not any(policy.has_own_branches for policy in agents[other].policies):
                checker.report(
                    f'{dotted("agents", name)}.worktree_of must name another agent with isolation = "worktree".'
                )
    labels = [(a.policy.directory, a.forge.label.casefold()) for a in agents.values() if a.forge and a.forge.label]
    if len(set(labels)) < len(labels):
        checker.report(
            "Two agents in one directory have the same forge.label, so both would take each issue. Change one."
        )


def _agent(name: str, typed: Keys, defaults: Keys, variables: Variables, checker: Checker) -> AgentConfig:
    where = dotted("agents", name)
    if not re.fullmatch(AGENT_NAME, name):
        rule = "up to 64 letters, digits, `-`, `_` and `.`, in ASCII, starting with a letter or digit"
        checker.report(f"{where} needs another name: {rule}.")
    own = checker.table(AgentTable, typed, where)
    if any(own.get(source) for source in KEY_SOURCES):
        defaults = {key: value for key, value in defaults.items() if key not in KEY_SOURCES}
    has_directory = "directory" in defaults | own | variables.values
    if not has_directory and not checker.has_reported(["directory"], "", where, "defaults", "environment"):
        checker.report(f'{where} has no directory. Add the folder that it works in: directory = "/srv/project".')

    defaults = defaults | checker.named_tables(AgentTable, defaults, "defaults")
    own |= checker.named_tables(AgentTable, own, where)
    for keys, heading in ((defaults, "defaults"), (own, where)):
        if keys.get("forge") is not None:
            keys["forge"] = checker.table(ForgeTable, keys["forge"], f"{heading}.forge")
    table = AgentTable.layered(own, variables=variables, inherited=defaults)
    policy = table.policy()
    rooms = {
        room_id: RoomTable.layered(keys, inherited=policy.model_dump(exclude_unset=True))
        for room_id, keys in table.rooms.items()
    }
    return AgentConfig(
        table,
        policy,
        {room_id: room.policy() for room_id, room in rooms.items()},
        _triggers(ScheduleTable, table.schedules, f"{where}.schedules", checker),
        _triggers(WebhookTable, table.webhooks, f"{where}.webhooks", checker),
        None if table.forge is None else _forge(table.forge, f"{where}.forge", checker),
    )


def _forge(keys: Keys, where: str, checker: Checker) -> ForgeTable:
    table = ForgeTable.layered(keys)
    if checker.has_reported(ForgeTable.model_fields, where, "defaults.forge"):
        return table
    if not table.token_file:
        checker.report(f"[{where}] has no token_file. Put the token of the agent's account in a file, and name that.")
    if bool(table.label) != bool(table.room):
        checker.report(f"[{where}] needs both label and room for issues to become tasks, or neither.")
    if table.url and not table.kind and table.url not in PUBLIC_FORGES:
        checker.report(f'[{where}] has no kind. Add kind = "github", "gitlab" or "gitea".')
    return table


def _triggers(model: type[_Section], tables: dict[str, Keys], heading: str, checker: Checker) -> dict[str, _Section]:
    required = [key for key, field in model.model_fields.items() if field.default == ""]
    for name, keys in tables.items():
        where = dotted(heading, name)
        if not re.fullmatch(TRIGGER_NAME, name):
            checker.report(f"{where} needs another name: a letter, then up to 39 letters, digits, `-` and `_`.")
        if missing := [key for key in required if key not in keys and not checker.has_reported([key], where)]:
            checker.report(f"[{where}] has no {' and no '.join(missing)}. It needs: {', '.join(required)}.")
    return {name: model.layered(keys) for name, keys in tables.items()}
