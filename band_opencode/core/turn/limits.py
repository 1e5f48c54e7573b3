"""The limits that end a turn early: its time, and the agent's daily budget."""

from band_opencode.core.model.problems import Problem
from band_opencode.core.output import notices
from band_opencode.core.output.text import duration
from band_opencode.core.room import Room
from band_opencode.core.state import Phase, Turn
from band_opencode.core.turn import lifecycle, queue
from band_opencode.core.turn.calls import RECONCILE_EVERY_S


def count_compute(room: Room, now: float) -> None:
    """Count the time since the last event, unless a person, an outage or our own downtime took it."""
    turn = room.state.turn
    if turn and _is_computing(room, turn) and room.now:
        turn.compute_s += min(max(now - room.now, 0), 2 * RECONCILE_EVERY_S)  # the clock can jump


def enforce(room: Room, turn: Turn) -> None:
    if turn.is_delivering:  # it does not call the model, and each of its steps has a deadline
        return
    limit, outage = room.policy.turn_timeout_s, turn.request.outage
    worked_s = turn.compute_s + (outage.worked_s if outage else 0)
    if _is_computing(room, turn) and room.is_due(room.now + limit - worked_s):
        text = f"I stopped after {duration(limit)} of work, the limit for a turn (`turn_timeout_s`). Ask me to go on."
        lifecycle.fail(room, turn, Problem(text, "timeout"))
    elif room.is_over_budget and turn.prompt_ids and not turn.outcome and not turn.last_step_was_final:
        room.audit(None, "turn", "stopped", "daily_budget_usd")
        condition = queue.budget_condition(room, turn.request.requester)
        problem = Problem("I stopped this turn. " + notices.budget_spent(room))
        lifecycle.fail(room, turn, problem, "band-runtime", condition)
        room.state.told.add(condition)


def _is_computing(room: Room, turn: Turn) -> bool:
    is_at_a_standstill = turn.asks or room.in_flight.is_unreachable or room.in_flight.unconfirmed
    return turn.phase is Phase.RUNNING and not is_at_a_standstill
