"""What an observation of OpenCode means for a turn: wait, send the prompt again, follow it up, or end."""

from band_opencode.core import policy_changes
from band_opencode.core.asks import approvals
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem
from band_opencode.core.output import notices
from band_opencode.core.output.text import duration
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Outcome, Phase, Reason, Turn
from band_opencode.core.turn import accounting, lifecycle, models, outages, outcomes, steering

CONFIRM_AFTER_S = 1.5  # a prompt that is just starting or ending seems lost or interrupted for a moment
MAX_RESENDS = 4
MAX_IGNORED_ABORTS = 150  # then the next turn finds the session busy, and the room is pointed to `/new`
RECORD_LOST = (
    "OpenCode has lost its record of this turn, as it can in a power cut. The model had already begun to work, so I "
    "have not started again. Check what was done, then send whatever is still wanted."
)


def observed(room: Room, turn: Turn, seen: Observation) -> None:
    _take_note(room, turn, seen)
    steering.take_note(room, turn, seen)
    if seen.progress is Progress.BUSY:
        room.in_flight.unconfirmed = None
    elif seen.progress in (Progress.LOST, Progress.INTERRUPTED) and not _is_confirmed(room, turn, seen):
        return
    if turn.phase is Phase.STOPPING:
        _while_stopping(room, turn, seen.progress)
        return
    if seen.progress in (Progress.BUSY, Progress.LOST):  # a lost prompt is about to run
        policy_changes.review_running_prompt(room, turn)
        if turn.outcome:
            return

    approvals.match(room, turn, seen.asks)
    owes_a_word = not turn.has_given_its_answer and not turn.has_prompted_for(Reason.AFTER_DECLINE)
    match seen.progress:
        case Progress.BUSY:
            if seen.retry:
                outages.provider_retrying(room, turn, seen.retry)
            _fail_if_stalled(room, turn, seen.quiet_s)
        case Progress.LOST | Progress.INTERRUPTED | Progress.DECLINED if turn.request.is_foreign:
            room.notify("The work that started from inside OpenCode has ended without an answer.", None)
            _ended_in_opencode(room, turn)
        case Progress.INTERRUPTED if seen.was_aborted:
            text = f"Someone stopped {notices.named(room, turn.request)} from inside OpenCode, so I have left it there."
            room.notify(text, turn.request.requester)
            _ended_in_opencode(room, turn)
        case Progress.LOST if turn.has_acted and len(turn.prompts) == 1:
            lifecycle.fail(room, turn, Problem(RECORD_LOST))
        case Progress.LOST:
            resend_or_fail(room, turn, seen.error)
        case Progress.INTERRUPTED:
            _continue_or_fail(room, turn)
        case Progress.DECLINED if owes_a_word:
            lifecycle.follow_up(room, turn, Reason.AFTER_DECLINE)
        case Progress.ENDED if seen.error and outages.take(room, turn, seen.error):
            pass
        case _:
            outcomes.judge(room, turn, seen)


def resend_or_fail(room: Room, turn: Turn, error: Problem | None) -> None:
    # The first error may be a late one from the turn before, or an attachment's. A second is this prompt's own.
    if (error and turn.prompt.without_media) or turn.prompt.resends >= MAX_RESENDS:
        never_ran = Problem("OpenCode took the request but never ran it. Check its log, then send it again.")
        lifecycle.fail(room, turn, error or never_ran)
    else:
        lifecycle.resend_prompt(room, turn, without_media=error is not None)


def _take_note(room: Room, turn: Turn, seen: Observation) -> None:
    task = room.state.task
    for activity in seen.activity:
        accounting.record(room, turn, activity)
    if Action.WORKED in turn.actions:  # the provider took the history, so `/undo` need not reach back past this turn
        task.first_refused_prompt_id = None
    if room.is_current(turn.session) and seen.progress is not Progress.LOST:
        task.history = ""
        if seen.effective.model:
            task.effective, task.context_limit = seen.effective, seen.context_limit
            turn.account.model = seen.effective.model
            if turn.request.outage is None and not turn.request.is_foreign:
                models.note_model_to_return_to(task, None)


def _is_confirmed(room: Room, turn: Turn, seen: Observation) -> bool:
    in_flight = room.in_flight
    if turn.phase is Phase.STOPPING and seen.progress is Progress.INTERRUPTED:
        return True  # that is our own abort
    if in_flight.unconfirmed is None or in_flight.unconfirmed[0] is not seen.progress:
        in_flight.unconfirmed = (seen.progress, room.now)
    patience = 2**turn.prompt.resends if seen.progress is Progress.LOST and not seen.error else 1
    remaining = in_flight.unconfirmed[1] + CONFIRM_AFTER_S * patience - room.now
    if remaining > 0:
        room.call_within(remaining)
    return remaining <= 0


def _while_stopping(room: Room, turn: Turn, progress: Progress) -> None:
    if progress is Progress.BUSY and room.in_flight.ignored_aborts < MAX_IGNORED_ABORTS:
        room.in_flight.ignored_aborts += 1
        room.call_within(0.2)  # an abort that comes very early does not take
        return
    if turn.steers and not room.in_flight.is_aborting:
        room.call_within(0)  # the prompt ended by itself, and a steer may have begun a run of its own
        return
    lifecycle.stopped(turn)
    has_begun = progress is not Progress.LOST or len(turn.prompts) > 1
    if turn.outcome is Outcome.HELD and has_begun and room.is_current(turn.session):
        room.state.task.held_request_id = turn.request.id


def _fail_if_stalled(room: Room, turn: Turn, quiet_s: float) -> None:
    if turn.asks:
        return
    limit = room.policy.stall_timeout_s
    if (remaining := limit - min(quiet_s, turn.compute_s)) > 0:
        room.call_within(remaining)
        return
    text = (
        f"The model made no progress for {duration(limit)} (`stall_timeout_s`). Try again, or choose another `/model`."
    )
    lifecycle.fail(room, turn, Problem(text, "timeout"))


def _ended_in_opencode(room: Room, turn: Turn) -> None:
    """An abort of ours would hit whatever the person there has started since."""
    lifecycle.decide(room, turn, Outcome.CANCELLED)
    lifecycle.stopped(turn)


def _continue_or_fail(room: Room, turn: Turn) -> None:
    if turn.has_prompted_for(Reason.AFTER_INTERRUPTION):
        lifecycle.fail(room, turn, Problem("OpenCode was cut off twice in this turn, so I gave up. Ask me to go on."))
        return
    room.notify("OpenCode was cut off in the middle of this turn. I am picking it up again.", turn.request.requester)
    lifecycle.follow_up(room, turn, Reason.AFTER_INTERRUPTION)
