"""The tables of the config file, and the environment variables that override their keys."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from band_opencode.core.policy import Policy
from band_opencode.settings import values

AGENT_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"  # it names a file, a credential and a unit
KEY_SOURCES = ("api_key", "api_key_file", "api_key_env")

# Tool names start with it and must fit in 64 characters; an underscore would let one agent's rule match another's.
_Prefix = Annotated[str, AfterValidator(values.matching(r"[A-Za-z0-9]{1,16}", "must be 1 to 16 letters and digits"))]
_Function = Annotated[str, AfterValidator(values.matching(r"\w+(\.\w+)*:\w+", 'must list "module:function" entries'))]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TopTable(_Table):
    state_dir: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    band: dict[str, Any] = {}
    opencode: dict[str, Any] = {}
    acp: dict[str, Any] = {}
    health: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    agents: dict[str, Any] = {}


class BandTable(_Table):
    rest_url: Annotated[str, AfterValidator(values.rest_url)] = "https://app.band.ai"
    ws_url: Annotated[str, AfterValidator(values.socket_url)] | None = None
    idle_check_s: float = Field(60, gt=0)


class OpenCodeTable(_Table):
    base_url: Annotated[str, AfterValidator(values.server_url)] = "http://127.0.0.1:4096"
    username: str = "opencode"
    password_file: str | None = None
    worktree_idle_s: float = Field(600, gt=0)


class AcpTable(_Table):
    max_processes: int = Field(4, ge=1)
    idle_timeout_s: float = Field(600, gt=0)


class HealthTable(_Table):
    listen: Annotated[str | None, BeforeValidator(values.listen_address)] = None


class RoomTable(Policy):
    directory: str = ""  # it may come from an outer table

    @field_validator("isolation", mode="before")
    @classmethod
    def _refuse_read_only(cls, isolation: object) -> object:
        if isolation in ("read_only", "readonly"):
            raise ValueError(
                'cannot be "read_only", because OpenCode cannot enforce it. '
                'Use "worktree" to keep each room\'s changes on a branch of its own'
            )
        return isolation


class AgentTable(RoomTable):
    api_key: str | None = Field(None, repr=False)
    api_key_file: str | None = None
    api_key_env: str | None = None
    agent_id: str | None = None
    mcp_server_name: _Prefix = "band"
    capabilities: frozenset[Literal["memory", "contacts", "tasks", "files"]] = frozenset()
    custom_tools: tuple[_Function, ...] = ()
    daily_budget_usd: float | None = Field(None, gt=0)
    rooms: dict[str, Any] = Field(default_factory=dict)


# How a key is reached in the file, for docs and for pointing a misplaced key to its table.
HEADINGS: dict[type[BaseModel], str] = {
    TopTable: "the top of the file, above every table",
    BandTable: "[band]",
    OpenCodeTable: "[opencode]",
    AcpTable: "[acp]",
    HealthTable: "[health]",
    AgentTable: "[agents.NAME] or [defaults]",
}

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

VARIABLES: dict[type[BaseModel], dict[str, str]] = {
    TopTable: {"state_dir": "BAND_OPENCODE_STATE_DIR", "log_level": "BAND_OPENCODE_LOG_LEVEL"},
    BandTable: {"rest_url": "BAND_REST_URL", "ws_url": "BAND_WS_URL"},
    OpenCodeTable: {"base_url": "OPENCODE_BASE_URL", "username": "OPENCODE_SERVER_USERNAME"},
    AcpTable: {},
    HealthTable: {"listen": "BAND_OPENCODE_HEALTH_LISTEN"},
    AgentTable: {key: f"OPENCODE_{key.upper()}" for key in _ADAPTER_KEYS},
}
