"""Checks one table at a time and carries on past mistakes, so that all of them are reported together."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from band_opencode.core.errors import SetupError
from band_opencode.settings.files import absolute
from band_opencode.settings.tables import HEADINGS, VARIABLES, RoomTable
from band_opencode.settings.values import choices_of, tidied

_PATH_KEYS = {"state_dir", "password_file", "api_key_file", "directory"}
_OTHER_NAMES = {"key": "api_key", "token": "api_key", "dir": "directory", "cwd": "directory", "url": "base_url"}
_COMPLAINTS = {
    "string": "must be text in quotes",
    "float": "must be a number, with no unit",
    "finite": "must be a finite number",
    "int": "must be a whole number",
    "bool": "must be true or false",
    "tuple": 'must be a list, such as ["one", "two"]',
    "frozen": 'must be a list, such as ["one", "two"]',
    "dict": "must be a table, under a heading in single square brackets",
}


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

    def table(self, model: type[BaseModel], typed: object, where: str) -> dict[str, Any]:
        """The keys of a table that are right, with their values in final form."""
        if not isinstance(typed, dict):
            self.report(f"{where} must be a table: put its keys under the heading [{where}].")
            return {}
        names = {key: dotted(where, key) for key in typed}
        return self._valid(model, typed, names, where, self._path.parent if self._path else Path())

    def variables(self, model: type[BaseModel], names: Mapping[str, str] | None = None) -> dict[str, Any]:
        """The same for the variables that override a table. An empty variable counts as unset."""
        names = names or VARIABLES[model]
        typed = {key: self._environ[name] for key, name in names.items() if self._environ.get(name, "").strip()}
        return self._valid(model, typed, names, "environment", Path())

    def working_directory(self) -> dict[str, Any]:
        names = {"directory": "The working directory"}
        return self._valid(RoomTable, {"directory": "."}, names, "environment", Path())

    def _valid(
        self, model: type[BaseModel], typed: dict[str, Any], names: Mapping[str, str], where: str, base: Path
    ) -> dict[str, Any]:
        valid = {}
        for key, value in typed.items():
            try:
                valid[key] = self._value(model, key, value, base)
            except ValueError as error:
                self.report(f"{names[key]} {error}.")
                self._faulty.add((where, _nearest(model, key) or key))
        return {key: value for key, value in valid.items() if value is not None or key not in _PATH_KEYS}

    def _value(self, model: type[BaseModel], key: str, typed: Any, base: Path) -> Any:
        if key not in model.model_fields:
            raise ValueError(_unknown(model, key))
        annotation = model.model_fields[key].annotation
        try:
            value = getattr(model.model_validate({key: tidied(typed, annotation)}), key)
        except ValidationError as error:
            raise ValueError(_complaint(error.errors()[0], annotation)) from None
        if key not in _PATH_KEYS:
            return value
        if not value:
            return None
        if re.search(r"[\x00-\x1f\x7f]", value):
            raise ValueError("holds a control character. In TOML, write paths with forward slashes")
        path = str(absolute(value, base, self._environ))
        if key == "directory" and _changes_when_decoded(path):
            raise ValueError(
                "has a `%` and two hex digits in its path. OpenCode would decode them and work somewhere else, "
                "so rename the folder"
            )
        return path


def dotted(table: str, key: str) -> str:
    shown = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"{table}.{shown}" if table else shown


def _changes_when_decoded(directory: str) -> bool:
    """OpenCode follows links first. The path is given as UTF-8, which is how OpenCode reads it in any locale."""
    target = os.path.realpath(directory.encode(errors="surrogateescape")).decode(errors="replace")
    return any(unquote(path) != path for path in (directory, target))


def _nearest(model: type[BaseModel], key: str) -> str | None:
    key = key.lower().replace("-", "_")
    matches = get_close_matches(_OTHER_NAMES.get(key, key), model.model_fields, n=1)
    return matches[0] if matches else None


def _unknown(model: type[BaseModel], key: str) -> str:
    if key == "password":
        return "is not a setting. Use `password_file` in [opencode], or OPENCODE_SERVER_PASSWORD"
    if key == "model":
        return "is not a setting. Set both `provider_id` and `model_id`"
    home = next((heading for other, heading in HEADINGS.items() if key in other.model_fields), None)
    nearest = _nearest(model, key)
    if home and nearest != f"{key}s":
        return f"is in the wrong place. Move it to {home}"
    if nearest:
        return f"is not a setting. The nearest is `{nearest}`"
    return f"is not a setting. This table takes: {', '.join(model.model_fields)}"


def _complaint(error: ErrorDetails, annotation: Any) -> str:
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "literal_error":
            return (
                f"must be {'chosen from' if len(error['loc']) > 1 else 'one of'}: {', '.join(choices_of(annotation))}"
            )
        case kind:
            return _COMPLAINTS.get(kind.split("_")[0]) or error["msg"].replace("Input should", "must")
