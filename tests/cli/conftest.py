import asyncio
import logging
import os
from dataclasses import dataclass

import pytest
import structlog

from band_opencode.cli import main
from band_opencode.standins.band.server import BandStandIn


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no config, working in an empty folder."""
    for name in list(os.environ):
        if name.startswith(("BAND_", "OPENCODE_", "XDG_", "SUDO_", "STATE_DIRECTORY", "CREDENTIALS_DIRECTORY")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("band_opencode.settings.files.SYSTEM_CONFIG", tmp_path / "etc/config.toml")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "home"


@pytest.fixture
def cli(home, capsys):
    async def cli(*argv):
        code = await asyncio.to_thread(main, [str(word) for word in argv])
        return Outcome(code, *capsys.readouterr())

    config, handlers, level = structlog.get_config(), logging.root.handlers[:], logging.root.level
    yield cli
    structlog.configure(**config)
    logging.root.handlers, logging.root.level = handlers, level
    logging.captureWarnings(False)


@pytest.fixture
async def band():
    async with BandStandIn() as band:
        yield band


@pytest.fixture
def coder(band):
    return band.add_agent("Coder", band.add_user("Ana"), files=False)
