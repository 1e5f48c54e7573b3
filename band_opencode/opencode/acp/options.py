"""A session's model, variant and mode, as the agent last reported them."""

import asyncio
from collections.abc import Iterable

from acp.schema import SessionConfigOptionSelect, SessionConfigSelectGroup

from band_opencode.core.model.choices import Choices, Setting

IDS: dict[Setting, str] = {"model": "model", "variant": "effort", "mode": "mode"}
NO_VARIANT = "default"
_SETTINGS = {option_id: setting for setting, option_id in IDS.items()}


class Options:
    def __init__(self) -> None:
        self.current: dict[Setting, str] = {}
        self.offered: dict[Setting, tuple[str, ...]] = {}
        self.has_variants = asyncio.Event()

    def update(self, payload: Iterable[object] | None) -> None:
        """A list that the payload leaves out stays as it is."""
        for option in payload or ():
            if isinstance(option, SessionConfigOptionSelect) and (setting := _SETTINGS.get(option.id)):
                groups = (e.options if isinstance(e, SessionConfigSelectGroup) else [e] for e in option.options)
                self.offered[setting] = tuple(entry.value for group in groups for entry in group)
                self.current[setting] = option.current_value
                if setting == "variant":
                    self.has_variants.set()

    def forget_variants(self) -> None:
        self.current.pop("variant", None)
        self.offered.pop("variant", None)
        self.has_variants.clear()

    def change_for(self, setting: Setting, choices: Choices, auto_model: str | None, default_mode: str) -> str | None:
        """The value to send, if any. `auto` asks for nothing, but a session remembers an earlier choice for good."""
        wanted, current = choices.get(setting), self.current.get(setting)
        if wanted is None and current is not None:
            if setting == "model":
                wanted = auto_model
            elif setting == "mode":
                wanted = default_mode
            elif current not in self.offered["variant"][:1]:  # OpenCode starts at the first
                wanted = NO_VARIANT
        return wanted if wanted != current else None
