"""A daemon's status in a few words. These reach systemd and an open port, so they hold no room's id or text."""

from band_opencode.core.status import DaemonStatus


def not_ready(status: DaemonStatus) -> list[str]:
    """Why a message sent now might have to wait."""
    reasons = [f"{agent.name}: Band is {agent.band}" for agent in status.agents if agent.band != "up"]
    if status.opencode not in ("up", "off"):
        reasons.append(f"OpenCode is {status.opencode}")
    return reasons


def status_line(status: DaemonStatus) -> str:
    busy = [room for agent in status.agents for room in agent.busy_rooms]
    counts = {
        "agents": len(status.agents),
        "rooms": sum(agent.rooms for agent in status.agents),
        "running": sum(room.turn_started_at is not None for room in busy),
        "asks": sum(room.asks for room in busy),
        "queued": sum(room.queued for room in busy),
        "outbox": sum(agent.outbox for agent in status.agents),
    }
    return "; ".join([*not_ready(status), ", ".join(f"{name} {count}" for name, count in counts.items())])
