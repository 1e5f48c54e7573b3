"""`status`: what the running daemons are doing."""

import json
import os
import sys
import time
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from band_opencode.cli.daemons import NotRunning
from band_opencode.cli.terminal import cell, duration, table
from band_opencode.core.errors import NeedsRoot, SetupError
from band_opencode.core.status import AgentStatus, DaemonStatus, RoomStatus
from band_opencode.ops.status_socket import read_statuses
from band_opencode.settings import files
from band_opencode.settings.config import load_config
from band_opencode.settings.document import find_state_dir

MAX_ATTENTION_LINES = 30
_AGENT_HEADINGS = ("AGENT", "HANDLE", "BAND", "ROOMS", "RUNNING", "ASKS", "QUEUED", "OUTBOX", "TODAY")
_ROOM_HEADINGS = ("AGENT", "ROOM", "STATE", "FOR", "ASKED BY", "ASKS", "QUEUED", "SESSION")


def run(args: Namespace) -> int:
    state_dir = find_state_dir(args.config, os.environ)
    daemons = _daemons(state_dir)
    if not daemons and os.path.lexists(files.SYSTEM_STATE):
        daemons = _daemons(files.SYSTEM_STATE)
    running = {agent.name for daemon in daemons for agent in daemon.agents}
    stopped = [name for name in _configured_agents(args.config) if name not in running]

    if args.json:
        report = {"running": bool(daemons), "daemons": [asdict(daemon) for daemon in daemons], "stopped": stopped}
        print(json.dumps(report, indent=2))
    elif daemons:
        print("\n\n".join(describe(daemon, time.time()) for daemon in daemons))
        if stopped:
            print(f"\nNot running: {', '.join(stopped)}")
    else:
        print(f"No daemon is running on {state_dir}. Start one with `band-opencode run`, or through systemd.")
    return 0 if daemons else NotRunning.exit_code


def _configured_agents(given: Path | None) -> list[str]:
    """A daemon runs on the config that it started with, so a mistake made since must not hide it."""
    try:
        config = load_config(given, os.environ)
    except SetupError as error:
        print(f"Warning: {error}", file=sys.stderr)
        return []
    return list(config.agents) if config.path else []


def _daemons(state_dir: Path) -> list[DaemonStatus]:
    try:
        return read_statuses(state_dir)
    except PermissionError:
        raise NeedsRoot(f"{state_dir} belongs to another user.") from None


def describe(daemon: DaemonStatus, now: float) -> str:
    title = f"band-opencode {daemon.version}, pid {daemon.pid}, up {duration(now - daemon.started_at)}"
    if daemon.opencode != "off":
        title += f", OpenCode {daemon.opencode}"
    rooms = [_room_row(agent, room, now) for agent in daemon.agents for room in agent.busy_rooms]
    parts = [
        title,
        table([_AGENT_HEADINGS, *map(_agent_row, daemon.agents)]),
        table([_ROOM_HEADINGS, *rooms]) if rooms else "",
        "\n".join(
            f"{agent.name}: {cell(problem)}"
            for agent in daemon.agents
            for problem in filter(None, [agent.problem, agent.forge_problem])
        ),
        "\n".join(line for agent in daemon.agents for line in _attention_lines(agent)),
        "\n".join(
            f"OpenCode is stuck in {cell(directory)}. If that lasts, restart OpenCode."
            for directory in daemon.stuck_directories
        ),
    ]
    return "\n\n".join(filter(None, parts))


def _attention_lines(agent: AgentStatus) -> list[str]:
    """What has no room is among the agent's problems."""
    lines = list(
        dict.fromkeys(cell(f"{agent.name} in {each.room}: {each.text}") for each in agent.attention if each.room)
    )
    shown, left_out = lines[:MAX_ATTENTION_LINES], lines[MAX_ATTENTION_LINES:]
    return [*shown, f"{agent.name}: and {len(left_out)} more, which --json lists."] if left_out else shown


def _agent_row(agent: AgentStatus) -> tuple[object, ...]:
    today = f"${agent.cost_today_usd:.2f}" + (f" of ${agent.daily_budget_usd:.2f}" if agent.daily_budget_usd else "")
    counts = (agent.rooms, agent.running, agent.asks, agent.queued, agent.outbox)
    return (agent.name, agent.handle, agent.band, *counts, today)


def _room_row(agent: AgentStatus, room: RoomStatus, now: float) -> tuple[object, ...]:
    running_for = None if room.turn_started_at is None else duration(now - room.turn_started_at)
    return (
        agent.name,
        room.title or room.id,
        room.state,
        running_for,
        room.requester,
        room.asks,
        room.queued,
        room.session_id,
    )
