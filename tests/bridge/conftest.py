import asyncio
import logging
import os
import signal
from contextlib import asynccontextmanager, suppress

import pytest
import structlog

from band_opencode.standins.model import ScriptedModel
from tests.bridge.in_process import InProcessWorld
from tests.support.remote import Remote

# The polls that would hide a missed event (`RECONCILE_EVERY_S`, `idle_check_s`) keep their length.
SHORT_WAITS_S = {
    "tasks.FIRST_DELAY_S": 0.01,
    "tasks.LONGEST_EARLY_DELAY_S": 0.1,
    "band.rest.UNSTATED_PAUSE_S": 0.3,
    "band.socket.CONFLICT_RECHECK_S": 0.01,
    "bridge.agent.FLUSH_TIMEOUT_S": 0.5,
    "bridge.outbox.MAX_WAIT_BEHIND_NARRATION_S": 0.3,
    "bridge.outbox.THROTTLED_NARRATION_GAP_S": 0.2,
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


@pytest.fixture
def unguarded_git(monkeypatch):
    """Git runs without the reaper here, whose start would be most of these tests' time."""

    @asynccontextmanager
    async def unguarded(command, environment, stdio):
        pipes = {"stdin": stdio, "stdout": stdio, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*command, env=environment, start_new_session=True, **pipes)
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()

    monkeypatch.setattr("band_opencode.opencode.process.programs.guarded", unguarded)


@pytest.fixture
def remote(world, unguarded_git):
    return Remote(world)
