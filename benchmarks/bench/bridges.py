"""The two bridges, started the same way. Each is a context manager that yields its process."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from band_opencode.standins.daemon import DaemonProcess


def _environment(folder):
    return {"HOME": str(folder), "PATH": os.environ["PATH"]}


def daemon_for(folder, band, agents, opencode_url, band_keys=None, **keys):
    config = {
        "band": {"rest_url": band.rest_url, "ws_url": band.ws_url, **(band_keys or {})},
        "opencode": {"base_url": opencode_url},
        "defaults": {"directory": folder, "approval_mode": "auto_accept", "confine": False, **keys},
        "agents": {f"agent{number}": {"api_key": agent.api_key} for number, agent in enumerate(agents)},
    }
    return DaemonProcess(folder / "bridge", config, _environment(folder))


@asynccontextmanager
async def ours(folder, band, agents, opencode_url):
    async with daemon_for(folder, band, agents, opencode_url) as daemon:
        yield psutil.Process(daemon.pid)


@asynccontextmanager
async def theirs(python, folder, band, agents, opencode_url):
    settings = {
        "band": {"rest_url": band.rest_url, "ws_url": band.ws_url},
        "adapter": {"base_url": opencode_url, "directory": str(folder), "approval_mode": "auto_accept"},
        "agents": {agent.id: agent.api_key for agent in agents},
    }
    process = await asyncio.create_subprocess_exec(
        *(python, "-I", Path(__file__).with_name("sdk_agents.py")),
        env=_environment(folder),
        cwd=folder,
        stdin=asyncio.subprocess.PIPE,
    )
    process.stdin.write(json.dumps(settings).encode())
    process.stdin.close()
    try:
        yield psutil.Process(process.pid)
    finally:
        process.kill()
        await process.wait()


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def megabytes(process):
    return process.memory_info().rss / 1e6


def megabytes_of_children(process):
    """One figure for each, at any depth. A short one, such as OpenCode's git, may end while they are counted."""
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            yield megabytes(child)
