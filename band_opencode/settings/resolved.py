"""What the daemon runs on: every default applied, every path absolute, every secret read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import SecretStr

from band_opencode.core.policy import Policy
from band_opencode.core.secret_files import values_in
from band_opencode.core.secrets import MIN_SECRET_LENGTH
from band_opencode.settings.tables import AcpTable, ForgeTable, HealthTable, ScheduleTable, WebhooksTable, WebhookTable

_BAND_KEY_VARIABLES = {"BAND_API_KEY", "BAND_AGENT_KEY", "BAND_USER_KEY", "THENVOI_API_KEY"}
_SYSTEMD_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_", "CREDENTIALS_DIRECTORY")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PROXY = re.compile("(https?|all|no)_proxy", re.IGNORECASE)


def passed_by(policy: Policy, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that a confined command gets because the operator said so."""
    return {
        name: value
        for name, value in environment.items()
        if name in policy.confine_env or (policy.network and _PROXY.fullmatch(name))
    }


@dataclass(frozen=True, slots=True)
class BandSettings:
    rest_url: str
    ws_url: str
    idle_check_s: float


@dataclass(frozen=True, slots=True)
class OpenCodeSettings:
    base_url: str
    username: str
    password: SecretStr | None
    worktree_idle_s: float


@dataclass(frozen=True, slots=True)
class Webhook:
    table: WebhookTable
    secret: SecretStr


@dataclass(frozen=True, slots=True)
class ForgeSettings:
    table: ForgeTable
    token: SecretStr


@dataclass(frozen=True, slots=True)
class AgentSettings:
    name: str
    api_key: SecretStr
    agent_id: str | None
    mcp_server_name: str
    capabilities: frozenset[str]
    custom_tools: tuple[str, ...]
    daily_budget_usd: float | None
    policy: Policy
    rooms: Mapping[str, Policy]
    history_days: float = 90
    schedules: Mapping[str, ScheduleTable] = field(default_factory=dict)
    webhooks: Mapping[str, Webhook] = field(default_factory=dict)
    forge: ForgeSettings | None = None

    def policy_for(self, room_id: str) -> Policy:
        return self.rooms.get(room_id.lower(), self.policy)

    @property
    def policies(self) -> tuple[Policy, ...]:
        """Every policy that one of this agent's rooms can have."""
        return (self.policy, *self.rooms.values())


@dataclass(frozen=True, slots=True)
class Settings:
    state_dir: Path
    log_level: str
    band: BandSettings
    opencode: OpenCodeSettings
    acp: AcpTable
    health: HealthTable
    agents: dict[str, AgentSettings]
    environ: Mapping[str, str] = field(repr=False)
    # These two cover the config's other agents as well: their keys are no less secret for not running here.
    own_keys: tuple[str, ...] = field(repr=False)  # to Band and to the forges
    key_variables: frozenset[str] = field(repr=False)
    webhooks: WebhooksTable = field(default_factory=WebhooksTable)
    secret_files: tuple[Path, ...] = ()  # the config, and the files that it names for any agent's secrets

    @property
    def policies(self) -> list[Policy]:
        """Every policy that a room of a running agent can have."""
        return [policy for agent in self.agents.values() for policy in agent.policies]

    def secret_values(self) -> list[str]:
        password = self.opencode.password
        hooks = [hook.secret for agent in self.agents.values() for hook in agent.webhooks.values()]
        ours = [*self.own_keys, *(secret.get_secret_value() for secret in (password, *hooks) if secret)]
        return [*ours, *self._secrets_passed_on()]

    def _secrets_passed_on(self) -> Iterator[str]:
        for policy in self.policies:
            for name, value in passed_by(policy, self.environ).items():
                yield from values_in(f"{name}={value}\n{value}")  # the value may have settings of its own

    def child_environment(self) -> dict[str, str]:
        """Our environment, as a process that runs the model's commands may see it."""
        child = {name: value for name, value in self.environ.items() if not self._is_private(name, value)}
        listed = f"{child.get('NO_PROXY', '')},{child.get('no_proxy', '')}".split(",")
        hosts = [host.strip() for host in listed if host.strip()]
        # Programs disagree on which spelling wins, and most honour "*" only when it stands alone.
        child["NO_PROXY"] = child["no_proxy"] = "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, *_LOOPBACK]))
        return child

    def _is_private(self, name: str, value: str) -> bool:
        return (
            name in _BAND_KEY_VARIABLES
            or name in self.key_variables
            or name.startswith(_SYSTEMD_VARIABLES)
            or any(key in value if len(key) >= MIN_SECRET_LENGTH else key == value for key in self.own_keys)
        )
