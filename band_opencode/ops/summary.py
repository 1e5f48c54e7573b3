"""A daemon's status in a few words. These reach systemd and an open port, so they hold no room's id or text."""

from band_opencode.core.status import DaemonStatus


def not_ready(status: DaemonStatus) -> list[str]:
    """Why a message sent now might have to wait."""
    reasons = [f"{agent.name}: Band is {agent.band}" for agent in status.agents if agent.band != "up"]
    if status.opencode not in ("up", "off"):
        reasons.append(f"OpenCode is {status.opencode}")
    if stuck := len(status.stuck_directories):
        reasons.append(f"OpenCode is stuck in {stuck} of its directories")
    return reasons


def status_line(status: DaemonStatus) -> str:
    counts = {
        "agents": len(status.agents),
        "rooms": sum(agent.rooms for agent in status.agents),
        "running": sum(agent.running for agent in status.agents),
        "asks": sum(agent.asks for agent in status.agents),
        "queued": sum(agent.queued for agent in status.agents),
        "outbox": sum(agent.outbox for agent in status.agents),
    }
    return "; ".join([*not_ready(status), ", ".join(f"{name} {count}" for name, count in counts.items())])
