"""The config: read, checked and resolved once, before anything starts."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AgentSettings", "Settings", "load_settings"]

if TYPE_CHECKING:
    from band_opencode.settings.load import load_settings
    from band_opencode.settings.resolved import AgentSettings, Settings
else:

    def __getattr__(name: str) -> object:
        """Imported when first used, so that `files` and `document` can be had without pydantic."""
        if name not in __all__:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.load"), name)
