"""Keeps a room's waits the right length when the host's clock is set forward or back."""

from dataclasses import replace

from band_opencode.core.model.requests import Request
from band_opencode.core.room import Room

JUMP_S = 2  # a smaller step is not worth correcting


def shift(room: Room, by_s: float) -> None:
    """Move every time that the room remembers along with the clock."""
    state, in_flight = room.state, room.in_flight
    state.last_ask_closed_at += by_s
    if last := state.last_turn:
        state.last_turn = replace(last, started_at=last.started_at + by_s, ended_at=last.ended_at + by_s)
    state.queue = [_shifted(request, by_s) for request in state.queue]
    if turn := state.turn:
        turn.request = _shifted(turn.request, by_s)
        turn.started_at += by_s
        turn.asks = [replace(a, opened_at=a.opened_at + by_s, expires_at=a.expires_at + by_s) for a in turn.asks]
    in_flight.awake_since = min(in_flight.awake_since + by_s, room.now)
    in_flight.waiting_since = {who: since + by_s for who, since in in_flight.waiting_since.items()}
    in_flight.next_call_at = min(in_flight.next_call_at + by_s, room.now)
    in_flight.summary_at += by_s
    in_flight.prepared = in_flight.unconfirmed = None
    if in_flight.unreachable_since is not None:
        in_flight.unreachable_since += by_s


def _shifted(request: Request, by_s: float) -> Request:
    if (outage := request.outage) is None:
        return request
    try_again_at = {model: at + by_s for model, at in outage.try_again_at.items()}
    return replace(request, outage=replace(outage, since=outage.since + by_s, try_again_at=try_again_at))


def undo_unseen_jump(room: Room) -> None:
    """A remembered time that is still to come shows that the clock was set back while the bridge was down."""
    state, turn = room.state, room.state.turn
    times = [state.last_ask_closed_at, state.last_turn.ended_at if state.last_turn else 0]
    times += [request.outage.since for request in state.queue if request.outage]
    if turn:
        times += [turn.started_at, *(entry.opened_at for entry in turn.asks)]
    if max(times) - room.now > JUMP_S:
        shift(room, room.now - max(times))
