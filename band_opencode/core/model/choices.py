"""Model, variant and mode: what a room may choose, and whether a choice fits OpenCode's catalog."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from band_opencode.core.model.problems import UnknownChoice

Setting = Literal["model", "variant", "mode"]
SETTINGS: tuple[Setting, ...] = ("model", "variant", "mode")  # the order in which they are applied


@dataclass(frozen=True, slots=True)
class Choices:
    """`None` is `auto`: nothing is sent, and OpenCode decides."""

    model: str | None = None
    variant: str | None = None
    mode: str | None = None

    def get(self, setting: Setting) -> str | None:
        value: str | None = getattr(self, setting)
        return value

    def but(self, setting: Setting, value: str | None) -> "Choices":
        return replace(self, **{setting: value})


@dataclass(frozen=True, slots=True)
class Model:
    variants: tuple[str, ...] = ()
    media: tuple[str, ...] = ()  # of "image" and "pdf"
    context_limit: int | None = None


@dataclass(frozen=True, slots=True)
class Catalog:
    models: Mapping[str, Model]
    modes: tuple[str, ...]
    auto_model: str | None = None  # what OpenCode would pick, where that can be known
    default_model: str | None = None  # OpenCode's configured one

    def stand_in(self) -> str | None:
        """The model to name in spite of `auto`, when the session's last one is gone. OpenCode would cling to it."""
        if self.auto_model is None or self.auto_model in self.models:
            return None
        return self.default_model if self.default_model in self.models else None

    def model_for(self, choices: Choices) -> Model | None:
        return self.models.get(choices.model or self.stand_in() or self.auto_model or "")

    def options(self, setting: Setting, choices: Choices) -> tuple[str, ...]:
        if setting == "model":
            return tuple(self.models)
        if setting == "mode":
            return self.modes
        model = self.model_for(choices)
        candidates = [model] if model else self.models.values()
        return tuple(dict.fromkeys(variant for candidate in candidates for variant in candidate.variants))

    def check(self, choices: Choices) -> None:
        """Raise `UnknownChoice` for the first choice that is not on offer."""
        for setting in SETTINGS:
            value = choices.get(setting)
            if value is not None and value not in (options := self.options(setting, choices)):
                raise UnknownChoice(setting, value, options)
