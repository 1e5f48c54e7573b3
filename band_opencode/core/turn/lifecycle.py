"""Gets a turn's prompt to run exactly once, and follows it to its end.

PREPARING ──► RUNNING ──► OVER          the prompt ended
    ▲            │
    └────────────┤                      it was lost (same id again), cut or declined (one more prompt)
                 └──► STOPPING ──► OVER we decided first: an interrupt, a timeout, the budget
"""

import math
from dataclasses import replace
from datetime import UTC, datetime

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.asks import approvals, wording
from band_opencode.core.model.observations import Observation, Progress, Retry
from band_opencode.core.model.problems import Problem, SessionBusy, SessionGone, UnknownChoice, Unreachable
from band_opencode.core.output import narration, posts
from band_opencode.core.output.text import duration, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Phase, Reason, Session, Turn
from band_opencode.core.turn import outcomes, prompting, queue

RECONCILE_EVERY_S = 10  # whatever the event stream does or does not say
RETRY_CALL_S = 1.5
CONFIRM_AFTER_S = 1.5  # a prompt that is just starting or ending looks lost or cut for a moment
PREPARATION_KEEPS_S = 5
MAX_RESENDS = 4
MAX_FAILED_CALLS = 8
MAX_IGNORED_ABORTS = 150  # then the next turn finds the session busy, and the room is pointed to `/new`
MAX_PROVIDER_RETRIES = 5
MAX_PROVIDER_WAIT_S = 300


def charge_compute(room: Room, now: float) -> None:
    """Count the time since the last event, unless a person, an outage or our own downtime took it."""
    turn = room.state.turn
    if turn and _is_computing(room, turn) and room.now:
        turn.compute_s += min(max(now - room.now, 0), 2 * RECONCILE_EVERY_S)  # the clock can jump


def _is_computing(room: Room, turn: Turn) -> bool:
    return turn.phase is Phase.RUNNING and not turn.asks and not room.in_flight.is_unreachable


def enforce_limits(room: Room, turn: Turn) -> None:
    limit = room.policy.turn_timeout_s
    if _is_computing(room, turn) and room.is_due(room.now + limit - turn.compute_s):
        text = f"I stopped after {duration(limit)} of work, the limit for a turn (`turn_timeout_s`). Ask me to go on."
        outcomes.fail(room, turn, Problem(text, "timeout"))
    elif room.is_over_budget and turn.prompt_ids and not turn.outcome and not turn.is_wrapping_up:
        room.audit(None, "turn", "stopped", "daily_budget_usd")
        room.state.told.add(queue.budget_notice(room, turn.message.sender))
        outcomes.fail(room, turn, Problem("I stopped this turn. " + wording.budget_spent(room)), "band-runtime")


def start_calls(room: Room, turn: Turn) -> None:
    in_flight = room.in_flight
    if not turn.is_claimed and not in_flight.is_claiming and turn.outcome is not Outcome.HELD:
        in_flight.is_claiming = True
        room.effects.append(fx.Claim(turn.number, turn.message.id))
    if not in_flight.is_calling and (call := _next_call(room, turn)):
        in_flight.is_calling, in_flight.is_sending, in_flight.next_call_at = True, isinstance(call, fx.Send), math.inf
        room.effects.append(call)


def _next_call(room: Room, turn: Turn) -> fx.Call | None:
    in_flight, state = room.in_flight, room.state
    if turn.phase is Phase.OVER:
        return None
    if turn.phase is Phase.PREPARING and in_flight.prepared:
        if not turn.is_claimed:
            return None
        (prepared, prepared_at), in_flight.prepared = in_flight.prepared, None
        if room.now - prepared_at <= PREPARATION_KEEPS_S:
            return _send(room, turn, prepared)
        room.call_within(0)
    if not room.is_due(in_flight.next_call_at):
        return None
    if turn.phase is Phase.PREPARING:
        return fx.Recall(turn.number) if state.needs_history else fx.Prepare(turn.number, state.session, room.choices)
    assert turn.session
    # A reject also rejects the session's other asks, so approvals go first.
    answers = sorted(turn.answers.values(), key=lambda answer: getattr(answer, "decision", "") == "reject")
    return fx.Reconcile(turn.number, turn.session, turn.prompt_ids[-1], tuple(answers), turn.phase is Phase.STOPPING)


def _send(room: Room, turn: Turn, prepared: ev.Prepared) -> fx.Send:
    if len(turn.prompt_ids) < len(turn.reasons):  # otherwise this is a lost prompt, which keeps its id
        turn.prompt_ids.append(prepared.prompt_id)
    turn.phase, turn.session, turn.is_wrapping_up = Phase.RUNNING, prepared.session, False
    room.state.last_prompt_id, room.state.is_undone = turn.prompt_ids[0], False
    room.in_flight.doubt = None
    return fx.Send(turn.number, prepared.session, prompting.build(room, turn, prepared.choices))


def claimed(room: Room, event: ev.Claimed) -> None:
    room.in_flight.is_claiming = False
    turn, waiting = room.state.turn, room.state.queue
    if turn is None or turn.number != event.turn or turn.is_claimed:
        return
    if event.result == "stopped":
        outcomes.hold(room)
    elif event.result == "gone":
        outcomes.decide(room, turn, Outcome.CANCELLED)
    elif event.result == "refused":
        outcomes.fail(room, turn, Problem(f"I could not take this message. {event.refusal}"), "band-runtime")
    elif waiting and waiting[0].sent_at < turn.message.sent_at and not turn.outcome:
        queue.put_in_order(room, turn.message)  # the claim turned up an older message whose push was missed
        outcomes.drop_turn(room)
    else:
        turn.is_claimed = True
        turn.message = replace(turn.message, attachments=event.attachments or turn.message.attachments)


def call_returned(room: Room, event: ev.CallResult) -> None:
    in_flight, turn = room.in_flight, room.state.turn
    in_flight.is_calling = False
    room.call_within(RECONCILE_EVERY_S)
    if turn is None or turn.number != event.turn or turn.phase is Phase.OVER:
        return
    if isinstance(event, ev.CallFailed):
        _call_failed(room, turn, event.problem)
        return
    in_flight.failed_calls, in_flight.is_unreachable = 0, False
    if isinstance(event, ev.Recalled):
        _recalled(room, turn, event)
        return
    room.state.told -= {"down", "busy"}
    if isinstance(event, ev.Prepared) and turn.phase is Phase.PREPARING:
        _prepared(room, turn, event)
    elif isinstance(event, ev.Observed) and turn.phase is not Phase.PREPARING:
        _observed(room, turn, event.observation)


def _recalled(room: Room, turn: Turn, event: ev.Recalled) -> None:
    state = room.state
    state.needs_history = False
    if event.session_id and not state.archive:
        state.session = Session(event.session_id)
    else:
        state.history = prompting.history(room, turn, event.history)
    room.call_within(0)


def _prepared(room: Room, turn: Turn, event: ev.Prepared) -> None:
    state, session = room.state, event.session
    if state.announced_session_id != session.id:
        state.announced_session_id = session.id
        written_at = datetime.fromtimestamp(room.now, UTC).isoformat()
        verb = "resumed" if state.session else "created"
        room.post([posts.session(verb, session.id, room.agent.server_name, room.id, written_at)])
    state.session = replace(session, topic=(state.session and state.session.topic) or one_line(turn.message.body))
    room.in_flight.prepared = (event, room.now)


def _call_failed(room: Room, turn: Turn, problem: Problem) -> None:
    in_flight, sender = room.in_flight, turn.message.sender
    room.call_within(RETRY_CALL_S)
    if isinstance(problem, Unreachable):
        if in_flight.is_unreachable and not room.state.is_stopped:  # a single miss is not worth telling
            room.notify_once("down", f"{problem} Messages wait, and I will carry on when it is back.", sender)
        in_flight.is_unreachable, in_flight.doubt = True, None
        return
    in_flight.is_unreachable = False
    in_flight.failed_calls += 1
    if isinstance(problem, SessionBusy):
        if turn.phase is Phase.PREPARING and turn.may_be_running:
            turn.phase = Phase.RUNNING  # the prompt that looked lost has started after all
        elif in_flight.failed_calls >= MAX_FAILED_CALLS:
            text = "Something else is running in this room's OpenCode session. I will wait for it; `/new` moves on."
            room.notify_once("busy", text, sender)
    elif isinstance(problem, SessionGone) and not turn.prompt_ids:
        room.archive_session()
        room.state.needs_history, turn.reasons = True, [Reason.REQUEST]
        room.notify("OpenCode no longer has this room's session. I am starting a new one from recent messages.", sender)
        room.call_within(0)
    elif isinstance(problem, UnknownChoice) and _was_saved(room, problem):
        room.state.chosen[problem.setting] = None
        room.notify(wording.reset_to_auto(problem), sender)
        room.call_within(0)
    elif isinstance(problem, UnknownChoice):
        remedy = f"Correct it in the config, or choose with `/{problem.setting}`."
        outcomes.fail(room, turn, Problem(f"{problem} {remedy}"))
    elif turn.phase is Phase.PREPARING or isinstance(problem, SessionGone):
        outcomes.fail(room, turn, problem)
        turn.phase = Phase.OVER
    elif in_flight.is_sending and turn.phase is Phase.RUNNING and (problem.code or "").startswith("4"):
        _resend(room, turn, problem)
    elif in_flight.failed_calls >= MAX_FAILED_CALLS:
        was_stopping = turn.phase is Phase.STOPPING
        outcomes.fail(room, turn, problem)
        if was_stopping:
            turn.phase = Phase.OVER


def _was_saved(room: Room, unknown: UnknownChoice) -> bool:
    """A config value that has never worked here is a mistake to report, not a choice to drop."""
    state = room.state
    follows_chosen_model = unknown.setting == "variant" and "model" in state.chosen
    return (
        unknown.setting in state.chosen or follows_chosen_model or state.effective.get(unknown.setting) == unknown.value
    )


def _observed(room: Room, turn: Turn, seen: Observation) -> None:
    state = room.state
    for activity in seen.activity:
        narration.record(room, turn, activity)
    if seen.progress is not Progress.LOST and turn.session and state.session and turn.session.id == state.session.id:
        state.history = ""
        if seen.effective.model:
            state.effective, state.context_limit = seen.effective, seen.context_limit
    if seen.progress is Progress.BUSY:
        room.in_flight.doubt = None
    elif seen.progress in (Progress.LOST, Progress.INTERRUPTED) and not _is_confirmed(room, turn, seen):
        return

    if turn.phase is Phase.STOPPING:
        _observed_stopping(room, turn, seen.progress)
        return
    approvals.match(room, turn, seen.asks)
    if seen.progress is Progress.BUSY:
        if seen.retry:
            _provider_retrying(room, turn, seen.retry)
    elif seen.progress is Progress.LOST:
        _resend(room, turn, seen.error)
    elif seen.progress is Progress.INTERRUPTED:
        _continue_after_cut(room, turn)
    elif seen.progress is Progress.DECLINED and Reason.AFTER_DECLINE not in turn.reasons and not turn.has_spoken:
        _prepare_again(room, turn, Reason.AFTER_DECLINE)
    else:
        outcomes.judge(room, turn, seen)


def _is_confirmed(room: Room, turn: Turn, seen: Observation) -> bool:
    in_flight = room.in_flight
    if turn.phase is Phase.STOPPING and seen.progress is Progress.INTERRUPTED:
        return True  # that is our own abort
    if in_flight.doubt is None or in_flight.doubt[0] is not seen.progress:
        in_flight.doubt = (seen.progress, room.now)
    patience = 2**turn.resends if seen.progress is Progress.LOST and not seen.error else 1
    remaining = in_flight.doubt[1] + CONFIRM_AFTER_S * patience - room.now
    if remaining > 0:
        room.call_within(remaining)
    return remaining <= 0


def _observed_stopping(room: Room, turn: Turn, progress: Progress) -> None:
    if progress is Progress.BUSY and room.in_flight.ignored_aborts < MAX_IGNORED_ABORTS:
        room.in_flight.ignored_aborts += 1
        room.call_within(0.2)  # an abort that comes very early does not take
        return
    turn.phase = Phase.OVER
    if turn.outcome is Outcome.HELD and (progress is not Progress.LOST or len(turn.prompt_ids) > 1):
        room.state.held_message_id = turn.message.id


def _provider_retrying(room: Room, turn: Turn, retry: Retry) -> None:
    if retry.attempt > MAX_PROVIDER_RETRIES or retry.next_at - room.now > MAX_PROVIDER_WAIT_S:
        text = f"The model's provider keeps refusing: {retry.reason}. Try again later, or choose another `/model`."
        outcomes.fail(room, turn, Problem(text))
    elif turn.first_time("retrying"):
        room.notify(
            f"The model's provider is not answering: {retry.reason}. OpenCode is retrying.", turn.message.sender
        )


def _resend(room: Room, turn: Turn, error: Problem | None) -> None:
    # The first error may be a late one from the turn before, or an attachment's. A second is this prompt's own.
    if (error and turn.without_media) or turn.resends >= MAX_RESENDS:
        never_ran = Problem("OpenCode took the request but never ran it. Check its log, then send it again.")
        outcomes.fail(room, turn, error or never_ran)
        return
    turn.resends += 1
    turn.without_media |= error is not None
    _prepare_again(room, turn, None)


def _continue_after_cut(room: Room, turn: Turn) -> None:
    if Reason.AFTER_INTERRUPTION in turn.reasons:
        outcomes.fail(room, turn, Problem("OpenCode was cut off twice in this turn, so I gave up. Ask me to go on."))
        return
    room.notify("OpenCode was cut off in the middle of this turn. I am picking it up again.", turn.message.sender)
    _prepare_again(room, turn, Reason.AFTER_INTERRUPTION)


def _prepare_again(room: Room, turn: Turn, reason: Reason | None) -> None:
    if reason:
        turn.reasons.append(reason)
        turn.resends = 0
    turn.phase = Phase.PREPARING
    room.call_within(0)
