"""Selects the agents to run and looks up their secrets."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from band_opencode.core.errors import SetupError
from band_opencode.core.model.usage import UNATTENDED_BUDGET_USD
from band_opencode.core.secrets import MIN_SECRET_LENGTH
from band_opencode.settings import files, values
from band_opencode.settings.checker import Checker
from band_opencode.settings.config import UNNAMED_AGENT, AgentConfig, Config, checked_config
from band_opencode.settings.document import read_document
from band_opencode.settings.resolved import (
    AgentSettings,
    BandSettings,
    ForgeSettings,
    OpenCodeSettings,
    Settings,
    Webhook,
)
from band_opencode.settings.tables import KEY_SOURCES
from band_opencode.settings.wording import dotted


def load_settings(
    config: Path | None, *, agents: Sequence[str] = (), environ: Mapping[str, str] | None = None
) -> Settings:
    """Raises one `SetupError` that lists every mistake. With no `agents`, all are selected."""
    environ = dict(os.environ if environ is None else environ)
    path = files.find_config(config, environ)
    return settings_from(read_document(path, environ), path, agents, environ)


def settings_from(
    document: dict[str, Any], path: Path | None, agents: Sequence[str], environ: Mapping[str, str]
) -> Settings:
    """The settings that `document` gives when it is saved at `path`."""
    checker = Checker(path, environ)
    found = checked_config(document, path, checker, agents)
    keys = _keys(found, _selected(found, agents, checker), environ, checker)
    password = _password(found, environ, checker)
    webhooks = {name: _webhooks(name, found.agents[name], environ, checker) for name in keys}
    ignored = Checker(path, environ)  # the mistakes of agents that do not run here
    forges = {
        name: _forge(name, each, environ, checker if name in keys else ignored) for name, each in found.agents.items()
    }
    checker.finish()

    tables = [agent.table for agent in found.agents.values()]
    key_variables = frozenset(table.api_key_env for table in tables if table.api_key_env)
    in_sight = [*(table.api_key for table in tables), *(environ.get(name) for name in ("BAND_API_KEY", *key_variables))]
    in_sight += (forge.token.get_secret_value() for forge in forges.values() if forge)
    rest_url = found.band.rest_url
    return Settings(
        state_dir=found.state_dir or files.default_state_dir(environ),
        log_level=found.log_level,
        band=BandSettings(
            rest_url, found.band.ws_url or values.socket_url(rest_url + values.SOCKET_PATH), found.band.idle_check_s
        ),
        opencode=OpenCodeSettings(
            found.opencode.base_url, found.opencode.username, password, found.opencode.worktree_idle_s
        ),
        acp=found.acp,
        health=found.health,
        agents={
            name: _agent_settings(name, found.agents[name], key, webhooks[name], forges[name])
            for name, key in keys.items()
        },
        environ=environ,
        own_keys=tuple(dict.fromkeys(key.strip() for key in (*keys.values(), *in_sight) if key and key.strip())),
        key_variables=key_variables,
        webhooks=found.webhooks,
        secret_files=_secret_files(found, environ),
    )


def _secret_files(config: Config, environ: Mapping[str, str]) -> tuple[Path, ...]:
    paths: list[str | Path | None] = [config.opencode.password_file, environ.get("CREDENTIALS_DIRECTORY")]
    if config.path:
        paths += (config.path, files.password_beside(config.path))
    for agent in config.agents.values():
        paths += (agent.table.api_key_file, *(webhook.secret_file for webhook in agent.webhooks.values()))
        paths.append(agent.forge.token_file if agent.forge else None)
    return tuple(Path(path) for path in paths if path)


def _checked_key(key: str, label: str, what: str = "the agent's API key from Band") -> str:
    """A key travels in a header and a URL, so anything but one word is a slip of the clipboard."""
    key = key.strip()
    if not re.fullmatch(r"[!#-&(-~]{1,1024}", key):
        problem = "holds spaces, quotes or characters that no key has" if key else "is empty"
        raise SetupError(f"{label} {problem}. It must hold {what} and nothing else.")
    return key


def _selected(config: Config, wanted: Sequence[str], checker: Checker) -> list[str]:
    for name in wanted:
        if config.agents and name not in config.agents:
            checker.report(f"There is no agent {name!r}. Choose from: {', '.join(config.agents)}.")
    return [name for name in config.agents if name in wanted or not wanted]


def _keys(config: Config, selected: list[str], environ: Mapping[str, str], checker: Checker) -> dict[str, str]:
    keys: dict[str, str] = {}
    for name in selected:
        try:
            key = _key(name, config, environ)
        except SetupError as error:
            if not checker.has_reported(KEY_SOURCES, "", "defaults", dotted("agents", name)):
                checker.report(str(error))
            continue
        if twin := next((other for other in keys if keys[other] == key), None):
            checker.report(
                f"Agents {twin} and {name} have the same key, and Band allows a key one connection. "
                "Create another agent in Band for one of them."
            )
        keys[name] = key
    return keys


def _key(name: str, config: Config, environ: Mapping[str, str]) -> str:
    table, where = config.agents[name].table, dotted("agents", name)
    sources = [source for source in KEY_SOURCES if getattr(table, source)]
    if len(sources) > 1:
        raise SetupError(f"{where} has both {' and '.join(sources)}. Keep one.")
    if variable := table.api_key_env:
        if variable not in environ:
            # Anything that does not look like a variable's name may be the key itself.
            shown = variable if re.fullmatch(r"[A-Z][A-Z0-9_]*", variable) else "a variable"
            raise SetupError(f"{where}.api_key_env names {shown}, which is not set. Set it, or use api_key_file.")
        return _checked_key(environ[variable], variable)
    if len(config.agents) == 1 and environ.get("BAND_API_KEY", "").strip():
        return _checked_key(environ["BAND_API_KEY"], "BAND_API_KEY")
    if table.api_key:
        return _checked_key(table.api_key, f"{where}.api_key")
    if path := files.credential(files.key_credential(name), environ) or table.api_key_file:
        label = _file_label(str(path), f"{where}.api_key_file")
        return _checked_key(files.read_text(Path(path), label), label)
    if config.path and name == UNNAMED_AGENT:
        raise SetupError("No agent has a key. Add an [agents.NAME] table with api_key and directory.")
    if config.path:
        raise SetupError(f"[{where}] has no key. Add api_key, api_key_file or api_key_env.")
    raise SetupError("There is no config and no BAND_API_KEY. Run `band-opencode init`, or pass --config FILE.")


def _password(config: Config, environ: Mapping[str, str], checker: Checker) -> SecretStr | None:
    if password := environ.get("OPENCODE_SERVER_PASSWORD"):
        return SecretStr(password)
    path = files.credential(files.PASSWORD_CREDENTIAL, environ) or config.opencode.password_file
    if path is None:
        path = config.path and files.password_beside(config.path)
        if not (path and os.access(path, os.F_OK)):
            return None
    label = _file_label(str(path), "opencode.password_file")
    try:
        password = files.read_text(Path(path), label).strip()
    except SetupError as error:
        checker.report(str(error))
        return None
    if not password:
        checker.report(f"{label} is empty. Put the OpenCode server's password in it.")
    return SecretStr(password)


def _webhooks(agent: str, config: AgentConfig, environ: Mapping[str, str], checker: Checker) -> dict[str, Webhook]:
    webhooks = {}
    for name, table in config.webhooks.items():
        if path := files.credential(files.webhook_credential(agent, name), environ) or table.secret_file:
            label = _file_label(str(path), f"{dotted('agents', agent)}.webhooks.{name}.secret_file")
            try:
                secret = files.read_text(Path(path), label).strip()
            except SetupError as error:
                checker.report(str(error))
                continue
            if len(secret) < MIN_SECRET_LENGTH:
                checker.report(
                    f"{label} must hold at least {MIN_SECRET_LENGTH} characters. Try `openssl rand -hex 32`."
                )
            webhooks[name] = Webhook(table, SecretStr(secret))
    return webhooks


def _forge(agent: str, config: AgentConfig, environ: Mapping[str, str], checker: Checker) -> ForgeSettings | None:
    if not (config.forge and config.forge.token_file):
        return None
    path = files.credential(files.forge_credential(agent), environ) or config.forge.token_file
    label = _file_label(str(path), f"{dotted('agents', agent)}.forge.token_file")
    try:
        token = _checked_key(files.read_text(Path(path), label), label, "the forge's token")
    except SetupError as error:
        checker.report(str(error))
        return None
    return ForgeSettings(config.forge, SecretStr(token))


def _file_label(path: str, key: str) -> str:
    """A long name with no extension may be the secret itself, pasted in place of its file."""
    name = Path(path).name
    return key if len(name) > 20 and "." not in name else f"{key} ({path})"


def _agent_settings(
    name: str, agent: AgentConfig, key: str, webhooks: dict[str, Webhook], forge: ForgeSettings | None
) -> AgentSettings:
    table = agent.table
    is_unattended = any(policy.is_unattended for policy in agent.policies)
    default_budget = UNATTENDED_BUDGET_USD if is_unattended or agent.schedules or agent.webhooks or forge else None
    return AgentSettings(
        name=name,
        api_key=SecretStr(key),
        agent_id=table.agent_id and table.agent_id.lower(),
        mcp_server_name=table.mcp_server_name,
        capabilities=frozenset(table.capabilities),
        custom_tools=table.custom_tools,
        daily_budget_usd=table.daily_budget_usd or default_budget,
        policy=agent.policy,
        rooms=agent.rooms,
        history_days=table.history_days,
        schedules=agent.schedules,
        webhooks=webhooks,
        forge=forge,
    )
