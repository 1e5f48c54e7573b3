import logging

import pytest
import structlog

from band_opencode.sandbox.model import ScriptedModel
from tests.bridge.in_process import InProcessWorld

# The polls that would hide a missed event (`RECONCILE_EVERY_S`, `idle_check_s`) keep their length.
SHORT_WAITS_S = {
    "background.retry.FIRST_DELAY_S": 0.01,
    "background.retry.LONGEST_EARLY_DELAY_S": 0.1,
    "band.socket.CONFLICT_RECHECK_S": 0.01,
    "bridge.agent.FLUSH_TIMEOUT_S": 0.5,
    "bridge.outbox.MAX_WAIT_BEHIND_NARRATION_S": 0.3,
    "bridge.refusals.KEY_RECHECK_S": 0.01,
    "core.turn.calls.RETRY_CALL_S": 0.05,
    "core.turn.progress.CONFIRM_AFTER_S": 0.05,
}


@pytest.fixture
def short_waits(monkeypatch):
    for name, seconds in SHORT_WAITS_S.items():
        monkeypatch.setattr(f"band_opencode.{name}", seconds)


@pytest.fixture
async def world(tmp_path, short_waits):
    log_config, handlers, level = structlog.get_config(), logging.root.handlers[:], logging.root.level
    async with InProcessWorld(tmp_path, ScriptedModel()) as world:
        yield world
    structlog.configure(**log_config)
    logging.root.handlers, logging.root.level = handlers, level
    logging.captureWarnings(False)
