"""Watches a shared server for faults that do not pass by themselves."""

import asyncio
import time
from contextlib import suppress

from band_opencode.core.model.problems import Problem
from band_opencode.opencode.v1.api import Api, Instance

CHECK_EVERY_S = 1
RETRY_AFTER_S = 4
REPLACE_AFTER_S = 10


async def retry_failing_directories(api: Api) -> None:
    """Their state stays true when no room is trying them."""
    while True:
        await asyncio.sleep(CHECK_EVERY_S)
        for instance, health in list(api.directories.items()):
            if (failing := health.failing) and time.monotonic() - failing.last_at > RETRY_AFTER_S:
                if failing.method != "GET":
                    health.failing = None  # it is not safe to repeat, so a reading takes its place
                path, params = (failing.path, failing.params) if failing.method == "GET" else ("/mcp", {})
                with suppress(Problem):
                    await instance.get(path, **params)


async def reason_to_replace(api: Api) -> str | None:
    """For a process of our own: a fault that only a restart mends, once nothing is running."""
    fault = _lasting_fault(api)
    return fault if fault and await _is_idle(api) else None


def _lasting_fault(api: Api) -> str | None:
    if any(health.stuck_for_s >= REPLACE_AFTER_S for health in api.directories.values()):
        return "a directory is stuck"
    if any(health.has_bad_config for health in api.directories.values()):
        return "it would not read a repaired config"
    return None


async def _is_idle(api: Api) -> bool:
    used = [instance for instance, health in api.directories.items() if health.may_have_work]
    if any(await asyncio.gather(*map(_is_busy, used))):
        return False
    return not any(health.has_unlisted_work for health in api.directories.values())


async def _is_busy(instance: Instance) -> bool:
    try:
        return bool(await instance.get("/session/status"))
    except Problem:
        return not (instance.health.is_stuck or instance.health.has_bad_config)  # no room can follow a turn there
