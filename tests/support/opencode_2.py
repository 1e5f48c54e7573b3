"""Finds OpenCode 2 where the Makefile installs it. Version 1 is the one on PATH."""

import os
from pathlib import Path

from band_opencode import OPENCODE_2_VERSION


def path_with_opencode_2() -> str:
    """Our PATH, changed so that `opencode` is version 2."""
    version = os.environ.get("OPENCODE_2_VERSION", OPENCODE_2_VERSION)
    folder = Path(__file__).parents[2] / f".tools/opencode-{version}/node_modules/.bin"
    if not (folder / "opencode").exists():
        raise FileNotFoundError(f"OpenCode {version} is not in {folder}. `make test` installs it.")
    return os.pathsep.join([str(folder.resolve()), os.environ["PATH"]])
