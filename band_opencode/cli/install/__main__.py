"""Writes the example units into the folder given: see `units`."""

import sys
from pathlib import Path

from band_opencode.cli.install.units import example_files

for name, text in example_files().items():
    Path(sys.argv[1], name).write_text(text, encoding="utf-8")
