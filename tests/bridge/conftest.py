import logging

import pytest
import structlog

from band_opencode.sandbox.model import ScriptedModel
from tests.bridge.in_process import InProcessWorld


@pytest.fixture
async def world(tmp_path):
    log_config, handlers, level = structlog.get_config(), logging.root.handlers[:], logging.root.level
    async with InProcessWorld(tmp_path, ScriptedModel()) as world:
        yield world
    structlog.configure(**log_config)
    logging.root.handlers, logging.root.level = handlers, level
    logging.captureWarnings(False)
