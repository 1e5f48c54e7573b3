"""The file and the environment laid over each other. No secret is looked up yet."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from band_opencode.core.errors import SetupError
from band_opencode.core.policy import Policy
from band_opencode.settings import files
from band_opencode.settings.checker import Checker, dotted
from band_opencode.settings.tables import (
    AGENT_NAME,
    KEY_SOURCES,
    AcpTable,
    AgentTable,
    BandTable,
    HealthTable,
    OpenCodeTable,
    RoomTable,
    TopTable,
)

UNNAMED_AGENT = "agent"

_Section = TypeVar("_Section", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class AgentConfig:
    table: AgentTable
    policy: Policy
    rooms: dict[str, Policy]


@dataclass(frozen=True, slots=True)
class Config:
    path: Path | None
    state_dir: Path | None
    log_level: str
    band: BandTable
    opencode: OpenCodeTable
    acp: AcpTable
    health: HealthTable
    agents: dict[str, AgentConfig]


def load_config(given: Path | None, environ: Mapping[str, str]) -> Config:
    """For commands that need no keys."""
    path = files.find_config(given, environ)
    checker = Checker(path, environ)
    config = checked_config(read_document(path, environ), path, checker)
    checker.finish()
    return config


def find_state_dir(given: Path | None, environ: Mapping[str, str]) -> Path:
    """The state folder, whatever else is wrong with the config."""
    path = files.find_config(given, environ)
    checker = Checker(path, environ)
    top = checker.variables(TopTable)
    with suppress(SetupError):
        top = checker.table(TopTable, read_document(path, environ), "") | top
    return Path(top.get("state_dir") or files.default_state_dir(environ))


def checked_config(document: dict[str, Any], path: Path | None, checker: Checker, wanted: Sequence[str] = ()) -> Config:
    top = checker.table(TopTable, document, "") | checker.variables(TopTable)

    def section(model: type[_Section], name: str) -> _Section:
        return model(**checker.table(model, top.get(name, {}), name) | checker.variables(model))

    return Config(
        path=path,
        state_dir=Path(top["state_dir"]) if "state_dir" in top else None,
        log_level=top.get("log_level", TopTable().log_level),
        band=section(BandTable, "band"),
        opencode=section(OpenCodeTable, "opencode"),
        acp=section(AcpTable, "acp"),
        health=section(HealthTable, "health"),
        agents=_agents(top, checker, wanted),
    )


def read_document(path: Path | None, environ: Mapping[str, str]) -> dict[str, Any]:
    if path is None:
        return {}
    if path.suffix in (".yaml", ".yml"):
        raise SetupError(f"{path} is YAML, and the config is TOML. Convert it: band-opencode init --import {path}")
    text = files.read_text(files.credential(files.CONFIG_CREDENTIAL, environ) or path, str(path))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(
            f'{path} is not valid TOML: {error}. Write each key once, as key = "value", with straight quotes.'
        ) from None


def _agents(top: dict[str, Any], checker: Checker, wanted: Sequence[str]) -> dict[str, AgentConfig]:
    defaults = checker.table(AgentTable, top.get("defaults", {}), "defaults")
    overrides = checker.variables(AgentTable)
    tables = top.get("agents", {})
    if loose := [key for key, table in tables.items() if not isinstance(table, dict)]:
        checker.report(f"[agents] holds {', '.join(loose)} directly. Give the agent a name: [agents.coder].")
        return {}
    if not tables:
        if checker.has_reported(["agents", *KEY_SOURCES], ""):
            return {}
        tables = {wanted[0] if wanted else UNNAMED_AGENT: {}}
        if "directory" not in defaults | overrides:
            defaults |= checker.working_directory()
    if len(tables) == 1:
        overrides |= checker.variables(AgentTable, {"agent_id": "BAND_AGENT_ID"})
    return {name: _agent(name, table, defaults, overrides, checker) for name, table in tables.items()}


def _agent(
    name: str, typed: object, defaults: dict[str, Any], overrides: dict[str, Any], checker: Checker
) -> AgentConfig:
    where = dotted("agents", name)
    if not re.fullmatch(AGENT_NAME, name):
        checker.report(f"{where} needs another name: up to 64 letters, digits, `-`, `_` and `.`, in ASCII.")
    own = checker.table(AgentTable, typed, where)
    if any(own.get(source) for source in KEY_SOURCES):
        defaults = {key: value for key, value in defaults.items() if key not in KEY_SOURCES}
    keys = defaults | own | overrides
    if "directory" not in keys and not checker.has_reported(["directory"], "", where, "defaults", "environment"):
        checker.report(f'{where} has no directory. Add the folder that it works in: directory = "/srv/project".')

    shared = {"directory": ""} | {key: value for key, value in keys.items() if key in Policy.model_fields}
    rooms: dict[str, dict[str, Any]] = {}
    for owner, layer in (("defaults", defaults), (where, own)):
        for room_id, room in layer.get("rooms", {}).items():
            room_keys = checker.table(RoomTable, room, dotted(f"{owner}.rooms", room_id))
            rooms.setdefault(room_id.strip().lower(), {}).update(room_keys)
    return AgentConfig(
        table=AgentTable(**keys),
        policy=Policy.model_validate(shared),
        rooms={room_id: Policy.model_validate(shared | room_keys) for room_id, room_keys in rooms.items()},
    )
