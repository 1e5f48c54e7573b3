"""The config as it is typed. Nothing here loads pydantic, which would take a third of the time of a long `report`."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from band_opencode.core.errors import SetupError
from band_opencode.settings import files

STATE_DIR_VARIABLE = "BAND_OPENCODE_STATE_DIR"


def read_document(path: Path | None, environ: Mapping[str, str]) -> dict[str, Any]:
    if path is None:
        return {}
    if path.suffix in (".yaml", ".yml"):
        raise SetupError(f"{path} is YAML, and the config is TOML. Convert it: band-opencode init --import {path}")
    text = files.read_text(files.credential(files.CONFIG_CREDENTIAL, environ) or path, str(path))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(
            f"{path} is not valid TOML: {error}. Write each heading and each key once, "
            'and a key as key = "value", with straight quotes.'
        ) from None


def find_state_dir(given: Path | None, environ: Mapping[str, str]) -> Path:
    """The state folder, whatever else is wrong with the config."""
    if from_shell := environ.get(STATE_DIR_VARIABLE, "").strip():
        return files.absolute(from_shell, Path(), environ)
    path = files.find_config(given, environ)
    try:
        typed = read_document(path, environ).get("state_dir")
    except SetupError:
        typed = None
    if path and isinstance(typed, str) and typed.strip() and "\0" not in typed:
        return files.absolute(typed.strip(), path.parent, environ)
    return files.default_state_dir(environ)
