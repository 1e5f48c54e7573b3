"""The tables of the config file, and the environment variables that override their keys."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from band_opencode.core.model.forge import ForgeKind
from band_opencode.core.policy import Policy
from band_opencode.core.schedules import timing
from band_opencode.settings import values
from band_opencode.settings.document import STATE_DIR_VARIABLE
from band_opencode.settings.sources import Keys, Table

AGENT_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"  # it names a file, a credential and a unit
TRIGGER_NAME = r"[a-z][a-z0-9_-]{0,39}"  # it is typed in rooms, beside numbers, and is part of a URL
KEY_SOURCES = ("api_key", "api_key_file", "api_key_env")

IS_PATH = object()  # marks a key whose value is made absolute, and is unset when empty

# Tool names start with it and must fit in 64 characters; an underscore would let one agent's rule match another's.
_Prefix = Annotated[str, AfterValidator(values.matching(r"[A-Za-z0-9]{1,16}", "must be 1 to 16 letters and digits"))]
_Text = Annotated[str, AfterValidator(values.matching(r"(?s).{1,10000}", "must have 1 to 10,000 characters"))]
_Function = Annotated[str, AfterValidator(values.matching(r"\w+(\.\w+)*:\w+", 'must list "module:function" entries'))]

# Band's own adapter reads these as OPENCODE_<KEY>.
_ADAPTER_KEYS = (
    "directory",
    "workspace",
    "provider_id",
    "model_id",
    "agent",
    "variant",
    "custom_section",
    "fallback_send_agent_text",
    "turn_timeout_s",
    "approval_mode",
    "approval_wait_timeout_s",
    "approval_timeout_reply",
    "question_mode",
    "question_wait_timeout_s",
    "session_title_prefix",
    "mcp_server_name",
)


class TopTable(Table):
    variables: ClassVar = {"state_dir": STATE_DIR_VARIABLE, "log_level": "BAND_OPENCODE_LOG_LEVEL"}

    state_dir: Annotated[str | None, IS_PATH] = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    band: Keys = Field(default_factory=dict)
    opencode: Keys = Field(default_factory=dict)
    acp: Keys = Field(default_factory=dict)
    health: Keys = Field(default_factory=dict)
    webhooks: Keys = Field(default_factory=dict)
    defaults: Keys = Field(default_factory=dict)
    agents: Keys = Field(default_factory=dict)


class BandTable(Table):
    variables: ClassVar = {"rest_url": "BAND_REST_URL", "ws_url": "BAND_WS_URL"}

    rest_url: Annotated[str, AfterValidator(values.rest_url)] = "https://app.band.ai"
    ws_url: Annotated[str, AfterValidator(values.socket_url)] | None = None
    idle_check_s: float = Field(60, gt=0)


class OpenCodeTable(Table):
    variables: ClassVar = {"base_url": "OPENCODE_BASE_URL", "username": "OPENCODE_SERVER_USERNAME"}

    base_url: Annotated[str, AfterValidator(values.server_url)] = "http://127.0.0.1:4096"
    username: str = "opencode"
    password_file: Annotated[str | None, IS_PATH] = None
    worktree_idle_s: float = Field(600, gt=0)


class AcpTable(Table):
    max_processes: int = Field(4, ge=1)
    idle_timeout_s: float = Field(600, gt=0)


class HealthTable(Table):
    variables: ClassVar = {"listen": "BAND_OPENCODE_HEALTH_LISTEN"}

    listen: Annotated[str | None, BeforeValidator(values.listen_address)] = None


class WebhooksTable(Table):
    listen: Annotated[str | None, BeforeValidator(values.listen_address)] = None


class TriggerTable(Table):
    """What a schedule and a webhook have in common. A key that defaults to "" is required."""

    room: _Text = ""
    prompt: _Text = ""
    fresh: bool = False
    ship: bool = False


class ScheduleTable(TriggerTable):
    cron: Annotated[str, AfterValidator(timing.check)] = ""


class WebhookTable(TriggerTable):
    secret_file: Annotated[str, IS_PATH] = ""
    when: Annotated[Keys, AfterValidator(values.conditions)] = Field(default_factory=dict)
    branch_from: _Text | None = None
    key_from: _Text | None = None


class ForgeTable(Table):
    token_file: Annotated[str, IS_PATH] = ""
    kind: ForgeKind | None = None
    url: Annotated[str, AfterValidator(values.forge_url)] | None = None
    poll_s: float = Field(60, ge=1)
    label: _Text | None = None
    room: _Text | None = None


class RoomTable(Table, Policy):
    model_config = Table.model_config

    directory: Annotated[str, IS_PATH] = ""  # it may come from an outer table

    def policy(self) -> Policy:
        chosen = self.model_dump(include=set(Policy.model_fields), exclude_unset=True)
        return Policy.model_validate(chosen | {"directory": self.directory})


class AgentTable(RoomTable):
    variables: ClassVar = {key: f"OPENCODE_{key.upper()}" for key in _ADAPTER_KEYS}
    named_tables: ClassVar = {"rooms": RoomTable, "schedules": ScheduleTable, "webhooks": WebhookTable}

    api_key: str | None = Field(None, repr=False)
    api_key_file: Annotated[str | None, IS_PATH] = None
    api_key_env: str | None = None
    agent_id: str | None = None
    mcp_server_name: _Prefix = "band"
    capabilities: frozenset[Literal["memory", "contacts", "tasks", "files"]] = frozenset()
    custom_tools: tuple[_Function, ...] = ()
    daily_budget_usd: float | None = Field(None, gt=0, allow_inf_nan=True)  # `inf` is no limit
    history_days: float = Field(90, gt=0)
    rooms: Keys = Field(default_factory=dict)
    schedules: Keys = Field(default_factory=dict)
    webhooks: Keys = Field(default_factory=dict)
    forge: Keys | None = None


class OnlyAgentTable(AgentTable):
    """With several agents, it would be unclear whose id the variable holds."""

    variables: ClassVar = AgentTable.variables | {"agent_id": "BAND_AGENT_ID"}


# How a key is reached in the file, for docs and for pointing a misplaced key to its table.
HEADINGS: dict[type[Table], str] = {
    TopTable: "the top of the file, above every table",
    BandTable: "[band]",
    OpenCodeTable: "[opencode]",
    AcpTable: "[acp]",
    HealthTable: "[health]",
    WebhooksTable: "[webhooks]",
    AgentTable: "[agents.NAME] or [defaults]",
    ScheduleTable: "[agents.NAME.schedules.NAME]",
    WebhookTable: "[agents.NAME.webhooks.NAME]",
    ForgeTable: "[agents.NAME.forge]",
}

VARIABLES = {table: table.variables for table in HEADINGS}
