"""The config: read, checked and resolved once, before anything starts."""

from band_opencode.settings.load import load_settings
from band_opencode.settings.resolved import AgentSettings, Settings

__all__ = ["AgentSettings", "Settings", "load_settings"]
