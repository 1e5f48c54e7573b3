"""Checks each source before it is layered, and carries on past mistakes, so that all of them are reported together.

A check of the layered result would miss a wrong value that another source overrides, and could not say where it is.
"""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import ConfigDict, TypeAdapter, ValidationError

from band_opencode.core.errors import SetupError
from band_opencode.settings.files import absolute
from band_opencode.settings.sources import Keys, Table, Variables
from band_opencode.settings.tables import IS_PATH, RoomTable
from band_opencode.settings.values import tidied
from band_opencode.settings.wording import dotted, nearest_key, unknown_key, wrong_value


class Checker:
    def __init__(self, path: Path | None, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = environ
        self._mistakes: dict[str, None] = {}
        self._faulty: set[tuple[str, str]] = set()

    def report(self, mistake: str) -> None:
        self._mistakes[mistake] = None

    def has_reported(self, keys: Iterable[str], *tables: str) -> bool:
        """Whether one of these keys is absent only because it was mistyped."""
        return any((table, key) in self._faulty for key in keys for table in tables)

    def finish(self) -> None:
        source = self._path or "The environment"
        if len(self._mistakes) > 1:
            raise SetupError("\n  ".join([f"{source} has {len(self._mistakes)} mistakes:", *self._mistakes]))
        if self._mistakes:
            raise SetupError("".join([f"{self._path}: " if self._path else "", *self._mistakes]))

    def table(self, model: type[Table], typed: object, where: str) -> Keys:
        """The keys of a table that are right, with their values in final form."""
        if not isinstance(typed, dict):
            self.report(f"{where} must be a table: put its keys under the heading [{where}].")
            return {}
        names = {key: dotted(where, key) for key in typed}
        return self._valid(model, typed, names, where, self._path.parent if self._path else Path())

    def named_tables(self, model: type[Table], keys: Keys, where: str) -> dict[str, dict[str, Keys]]:
        """The same for the named tables among a table's keys. The case of a name does not count."""
        checked: dict[str, dict[str, Keys]] = {key: {} for key in model.named_tables}
        for key, inner_model in model.named_tables.items():
            for name, typed in keys.get(key, {}).items():
                inner_keys = self.table(inner_model, typed, dotted(f"{where}.{key}", name))
                checked[key].setdefault(name.strip().lower(), {}).update(inner_keys)
        return checked

    def variables(self, model: type[Table]) -> Variables:
        """The same for the variables that override a table."""
        return Variables(
            model, self._environ, lambda typed: self._valid(model, typed, model.variables, "environment", Path())
        )

    def working_directory(self) -> Keys:
        names = {"directory": "The working directory"}
        return self._valid(RoomTable, {"directory": "."}, names, "environment", Path())

    def _valid(self, model: type[Table], typed: Keys, names: Mapping[str, str], where: str, base: Path) -> Keys:
        valid: Keys = {}
        for key, typed_value in typed.items():
            try:
                value = _value(model, key, typed_value)
                if key == "projects":
                    valid[key] = {
                        _project_name(name): self._absolute("directory", path, base) for name, path in value.items()
                    }
                elif key in ("confine_read", "confine_write"):
                    valid[key] = tuple(self._absolute(key, path, base) for path in value)
                    if "/" in valid[key] or "" in value:
                        raise ValueError('must list the folders or files that are needed, such as "~/.pyenv"')
                elif IS_PATH not in model.model_fields[key].metadata:
                    valid[key] = value
                elif value:
                    valid[key] = self._absolute(key, value, base)
            except ValueError as error:
                self.report(f"{names[key]} {error}.")
                self._faulty.add((where, nearest_key(model, key) or key))
        return valid

    def _absolute(self, key: str, value: str, base: Path) -> str:
        if re.search(r"[\x00-\x1f\x7f]", value):
            raise ValueError("holds a control character. In TOML, write paths with forward slashes")
        path = str(absolute(value, base, self._environ))
        if key == "directory" and _changes_when_decoded(path):
            raise ValueError(
                "has a `%` and two hex digits in its path. OpenCode would decode them and work somewhere else, "
                "so rename the folder"
            )
        return path


def _project_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,40}", name) or name.lower() == "default":
        raise ValueError('must name each project with one word, other than "default"')
    return name.lower()


def _value(model: type[Table], key: str, typed: object) -> Any:
    if key not in model.model_fields:
        raise ValueError(unknown_key(model, key))
    annotation = model.model_fields[key].annotation
    try:
        return _validator(model, key).validate_python(tidied(typed, annotation))
    except ValidationError as error:
        raise ValueError(wrong_value(key, annotation, error.errors()[0])) from None


@cache
def _validator(model: type[Table], key: str) -> TypeAdapter[Any]:
    field = model.model_fields[key]
    annotation: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _changes_when_decoded(directory: str) -> bool:
    """OpenCode follows links first. The path is given as UTF-8, which is how OpenCode reads it in any locale."""
    target = os.path.realpath(directory.encode(errors="surrogateescape")).decode(errors="replace")
    return any(unquote(path) != path for path in (directory, target))
