"""What the operator sees of a room: its line in `status`, and the log lines and metrics that its effects ask for."""

import structlog

from band_opencode.core import effects as fx
from band_opencode.core.room import Room
from band_opencode.core.state import Phase
from band_opencode.core.status import RoomStatus
from band_opencode.core.turn import queue
from band_opencode.ops.metrics import Metrics

log = structlog.get_logger()


def status_of(room: Room, is_broken: bool) -> RoomStatus:
    state, turn = room.state, room.state.turn
    return RoomStatus(
        id=room.id,
        state="broken" if is_broken else _state_name(room),
        session_id=state.task.session.id if state.task.session else None,
        turn_started_at=turn.started_at if turn else None,
        requester=turn.request.source.removeprefix("@") if turn else None,
        asks=len(turn.asks) if turn else 0,
        queued=len(state.queue),
        title=state.title,
    )


def log_context(agent: str, room: Room) -> dict[str, str | None]:
    turn = room.state.turn
    return {"agent": agent, "room": room.id, "turn": turn.request.id if turn else None}


def report(effect: fx.Effect, agent: str, room: Room, metrics: Metrics) -> None:
    match effect:
        case fx.Spent(usage):
            metrics.spent(
                agent, cost_usd=usage.cost_usd, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens
            )
        case fx.Audit(who=who):
            facts = {"what": effect.what, "decision": effect.decision, "rule": effect.rule}
            names = {"who": who.id if who else "bridge", "who_handle": who.label if who else "bridge"}
            log.info("audit", **facts, **names, room_title=room.state.title, **log_context(agent, room))
            if effect.ask_kind:
                metrics.ask_resolved(agent, effect.ask_kind, effect.decision)
        case fx.TurnEnded(request_id, outcome, duration_s, error):
            context = log_context(agent, room) | {"turn": request_id, "room_title": room.state.title}
            log.info("turn ended", outcome=outcome.value, seconds=round(duration_s, 2), error=error, **context)
            metrics.turn_ended(agent, outcome.value, duration_s)


def _state_name(room: Room) -> str:
    if (turn := room.state.turn) is None:
        return queue.obstacle(room) or "idle"
    if room.in_flight.is_unreachable:
        return "waiting for a process" if room.in_flight.waits_for_a_process else "opencode down"
    if turn.asks:
        return "asking"
    return Phase.PREPARING.value if turn.phase is Phase.RESENDING else turn.phase.value
