"""The keys to keep out of a backup: a model may have printed one, or written it in a file.

Each is looked up by itself. Under cron or sudo one may be out of reach, and the others are no less secret for that.
"""

import os
import re
from pathlib import Path

from band_opencode.cli.backup.accounts import Site
from band_opencode.cli.backup.outcome import noting
from band_opencode.confine.server_files import account_of, keys_in_files
from band_opencode.confine.view import Host
from band_opencode.core.secret_files import values_in
from band_opencode.settings import files
from band_opencode.settings.config import AgentConfig, Config
from band_opencode.settings.rereading import credentials_of
from band_opencode.settings.resolved import passed_by

_SECRET_VARIABLE = re.compile(r"((API|ACCESS|SECRET|PRIVATE)_?KEY|TOKEN|PASSWORD|SECRET)$|BEARER_TOKEN")
_NO_SEARCH = "the search for one of your keys in conversations and files, which may hold it"


def known(config: Config, site: Site, missed: list[str]) -> list[str]:
    values = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    for name, agent in config.agents.items():
        values += _of_agent(name, agent, missed)
    for credential, configured in _key_files(config).items():
        if path := files.credential(credential, os.environ) or configured:
            with noting(missed, _NO_SEARCH):
                values.append(files.read_text(Path(path), f"the file for {credential}"))
    for user in (site.bridge, site.server):
        host = Host(user.environment, files.home(user.environment), ())
        with user.acting():
            values += [*account_of(host).secrets(), *keys_in_files(host)]
    stripped = [value.strip() for value in values]
    # Masking a password such as "opencode" would break paths and records.
    return [value for value in stripped if not re.fullmatch("[a-z]{,12}", value)]


def _of_agent(name: str, agent: AgentConfig, missed: list[str]) -> list[str]:
    """Those that are in no file of their own."""
    table = agent.table
    values = [table.api_key or "", os.environ.get(table.api_key_env or "BAND_API_KEY", "")]
    if not (any(values) or table.api_key_file or files.credential(files.key_credential(name), os.environ)):
        missed.append(f"{_NO_SEARCH}: the key of agent {name} is not set here")
    for policy in agent.policies:
        for variable, value in passed_by(policy, os.environ).items():
            values += values_in(f"{variable}={value}\n{value}")  # the value may have settings of its own
    return values


def _key_files(config: Config) -> dict[str, str | Path | None]:
    """By the names of the systemd credentials that would stand in for them."""
    beside = config.path and files.password_beside(config.path)
    default = beside if beside and os.access(beside, os.F_OK) else None
    paths: dict[str, str | Path | None] = {files.PASSWORD_CREDENTIAL: config.opencode.password_file or default}
    for name in config.agents:
        paths |= credentials_of(config, name)
    return paths
