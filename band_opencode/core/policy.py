"""What the operator decides for a room. Each field is a config key."""

from functools import cache
from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from band_opencode.core.hosts import valid_entry


def _known_timezone(name: str) -> str:
    if (known := _timezones().get(name.casefold())) is None:
        raise ValueError('must be the name of a time zone, such as "Europe/Berlin" or "UTC"')
    return known


@cache
def _timezones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


def _with_its_provider(model: str) -> str:
    if not all(model.partition("/")):
        raise ValueError('must list models with their providers, such as "openai/gpt-5"')
    return model


def _inside_the_project(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/"):
        raise ValueError('must list paths inside the directory, such as ".env"')
    return path.rstrip("/")


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    directory: str
    runtime: Literal["serve", "acp"] = "serve"
    isolation: Literal["shared", "worktree"] = "shared"
    workspace: str | None = None
    projects: dict[str, str] = {}

    worktree_base: str | None = None
    worktree_copy: tuple[Annotated[str, AfterValidator(_inside_the_project)], ...] = ()
    worktree_setup: str | None = None
    worktree_of: str | None = None
    check_command: str | None = None
    ship_command: str | None = None

    confine: bool | None = None  # unset, a room is confined if it is unattended
    network: bool | None = None  # unset, a confined room reaches only the package registries and `network_allow`
    network_allow: tuple[Annotated[str, AfterValidator(valid_entry)], ...] = ()
    confine_env: tuple[str, ...] = ()
    confine_memory_mb: int | None = Field(None, ge=64)
    confine_read: tuple[str, ...] = ()
    confine_write: tuple[str, ...] = ()

    provider_id: str | None = None
    model_id: str | None = None
    fallback_models: tuple[Annotated[str, AfterValidator(_with_its_provider)], ...] = Field((), max_length=20)
    variant: str | None = None
    agent: str | None = None

    approval_mode: Literal["manual", "auto_accept", "auto_decline"] = "manual"
    allowed_commands: tuple[str, ...] = ()
    approval_wait_timeout_s: float = Field(300, gt=0)
    approval_timeout_reply: Literal["reject", "once", "always"] = "reject"
    question_mode: Literal["manual", "auto_reject"] = "manual"
    question_wait_timeout_s: float = Field(300, gt=0)
    turn_timeout_s: float = Field(3600, gt=0)
    stall_timeout_s: float = Field(600, gt=0)

    approvers: tuple[str, ...] = ()
    allowed_senders: tuple[str, ...] | None = None
    max_agent_turns: int = Field(20, ge=0)

    timezone: Annotated[str, AfterValidator(_known_timezone)] | None = None

    custom_section: str = ""
    fallback_send_agent_text: bool = True
    session_title_prefix: str = "Band"
    narration: Literal["quiet", "tools", "verbose"] = "tools"

    @property
    def has_own_branches(self) -> bool:
        return self.isolation == "worktree" and not self.worktree_of

    @property
    def is_unattended(self) -> bool:
        """It runs commands that no person has approved."""
        is_approved_by_the_clock = self.approval_mode == "manual" and self.approval_timeout_reply != "reject"
        return self.approval_mode == "auto_accept" or is_approved_by_the_clock

    @property
    def is_confined(self) -> bool:
        return self.is_unattended if self.confine is None else self.confine

    @property
    def runs_on(self) -> str:
        """A confined room has an OpenCode of its own, whatever its `runtime`."""
        return "confined" if self.is_confined else self.runtime

    def running_on(self, name: str) -> "Policy":
        return self.model_copy(update={"confine": True} if name == "confined" else {"confine": False, "runtime": name})

    @property
    def model(self) -> str | None:
        """`provider/model`, if both halves are set."""
        return f"{self.provider_id}/{self.model_id}" if self.provider_id and self.model_id else None
