"""Where a table's values come from, and which source wins."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

Keys = dict[str, Any]


class Table(BaseSettings):
    """A table of the config. It reads neither the process's environment nor a `.env` file by itself."""

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, case_sensitive=True, validate_default=False
    )

    # The variable that overrides a key.
    variables: ClassVar[Mapping[str, str]] = {}
    # The keys that hold tables by name, as in [agents.coder.rooms.NAME], and what those tables take.
    named_tables: ClassVar[Mapping[str, type["Table"]]] = {}

    @classmethod
    def layered(cls, own: Keys, *, variables: "Variables | None" = None, inherited: Keys | None = None) -> Self:
        # Arguments are the only way to reach `settings_customise_sources`, which is a class method.
        arguments: Keys = own | {"_variables": variables, "_inherited": inherited}
        return cls(**arguments)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Variables beat the table's own keys, which beat those it inherits. Named tables merge key by key."""
        assert isinstance(init_settings, InitSettingsSource)
        variables = init_settings.init_kwargs.pop("_variables", None)
        inherited = init_settings.init_kwargs.pop("_inherited", None)
        sources = (variables, init_settings, inherited and InitSettingsSource(cls, inherited))
        return tuple(source for source in sources if source)


class Variables(EnvSettingsSource):
    """A table's variables in the given environment, less those that `check` drops. An empty one counts as unset."""

    def __init__(self, table: type[Table], environ: Mapping[str, str], check: Callable[[Keys], Keys]) -> None:
        super().__init__(table)
        self.env_vars = {key: environ[name] for key, name in table.variables.items() if environ.get(name, "").strip()}
        found = super().__call__()
        # Read once, since every agent shares them. Mistakes come in the order of `table.variables`.
        self.values = check({key: found[key] for key in self.env_vars})

    def __call__(self) -> Keys:
        return self.values
