"""What the checks of every OpenCode share in one run of `doctor`."""

from dataclasses import dataclass

from band_opencode.cli.doctor.model_trial import ModelTrial
from band_opencode.cli.doctor.tool_trial import ToolTrial
from band_opencode.core.policy import Policy
from band_opencode.core.secrets import Secrets
from band_opencode.opencode.connections import Connections
from band_opencode.settings import AgentSettings, Settings


@dataclass(frozen=True, slots=True)
class Use:
    """An agent with one of the policies that its rooms can have."""

    agent: AgentSettings
    policy: Policy
    ships: bool  # a job pushes from such a room


@dataclass(frozen=True, slots=True)
class Visit:
    settings: Settings
    secrets: Secrets
    connections: Connections
    tools: ToolTrial
    models: ModelTrial
