"""The way into the rules: `handle(room, event, now)` returns what to do.

An event only changes state. `_advance` then compares that state with what is in flight, and starts whatever is
missing. After a restart nothing is in flight, so recovery is the same code as the next step.
"""

import math
from typing import assert_never

from band_opencode.core import clock, commands, confinement, policy_changes
from band_opencode.core import events as ev
from band_opencode.core.asks import approvals
from band_opencode.core.effects import Effect, Remember
from band_opencode.core.forge import clearing, following, issues, receipts
from band_opencode.core.model.problems import Bug
from band_opencode.core.model.requests import Request
from band_opencode.core.model.usage import Usage
from band_opencode.core.output import folding
from band_opencode.core.room import Room
from band_opencode.core.schedules import running, wake_ups
from band_opencode.core.turn import (
    accounting,
    admission,
    calls,
    describing,
    intake,
    lifecycle,
    limits,
    outcomes,
    queue,
    worktrees,
)


def handle(room: Room, event: ev.Event, now: float) -> list[Effect]:
    limits.count_compute(room, now)
    is_first_event = not room.in_flight.awake_since
    room.in_flight.awake_since = room.in_flight.awake_since or now
    room.now, room.deadline, room.effects = now, math.inf, []
    _correct_for_the_clock(room, event, is_first_event)
    policy_changes.apply(room)
    _apply(room, event)
    _advance(room)
    return room.effects


def _correct_for_the_clock(room: Room, event: ev.Event, is_first_event: bool) -> None:
    if isinstance(event, ev.ClockJumped):
        clock.shift(room, event.by_s)
    clock.undo_unseen_jump(room)
    if is_first_event or isinstance(event, ev.ClockJumped):
        running.correct_for_the_clock(room)
    if room.agent.ledger.is_misdated(room.now):
        room.spend(Usage())  # which dates it today


def _apply(room: Room, event: ev.Event) -> None:
    match event:
        case ev.Tick() | ev.ClockJumped():
            pass
        case ev.Received():
            intake.receive(room, event.message)
        case ev.RosterRead():
            room.state.roster = event.people
            admission.review_open_requests(room)  # the last approver may have left
        case ev.Submitted():
            intake.submit(room, event)
        case ev.TurnedAway():
            intake.turn_away(room, event)
        case ev.PullRequestRead():
            following.read(room, event)
        case ev.PostedToForge():
            receipts.posted(room, event)
        case ev.ForgeTrouble():
            receipts.note_trouble(room, event)
        case ev.IssueLabelled():
            issues.labelled(room, event)
        case ev.IssueWithdrawn():
            issues.withdrawn(room, event)
        case ev.SchedulesConfigured():
            running.configure(room, event.by_name)
        case ev.WorktreePruned():
            worktrees.note_removal(room, event.removed)
        case ev.ToolWakeUp():
            wake_ups.set_for(room, event)
        case ev.ToolDescription():
            describing.take_the_models_words(room, event)
        case ev.Control():
            intake.obey(room, event)
        case ev.Claimed():
            calls.claim_returned(room, event)
        case ev.Recalled() | ev.TurnJobDone() | ev.Prepared() | ev.Sent() | ev.Observed() | ev.CallFailed():
            calls.call_returned(room, event)
        case ev.JobDone() if room.in_flight.clearing:
            clearing.done(room, event.result)
        case ev.JobDone():
            commands.resume_pending(room, event.result)
        case ev.ForeignPrompt():
            intake.follow(room, event)
        case ev.FilesDisabled():
            confinement.report_disabled(room, event.paths)
        case ev.HostRefused():
            confinement.report_refused(room, event)
        case ev.Hint():
            room.call_within(0)
        case ev.Progressed():
            if (turn := room.state.turn) and event.prompt_id in turn.prompt_ids:
                accounting.record(room, turn, event.activity)
        case ev.ToolMessage() | ev.ToolRefused() | ev.ToolEvent() | ev.ToolEffect():
            outcomes.tool_acted(room, event)
        case ev.Crashed():
            _fail_culprit(room, event.cause)
        case _:
            assert_never(event)


def _advance(room: Room) -> None:
    receipts.give_up_without_a_forge(room)
    if turn := room.state.turn:
        folding.summarise_if_due(room, turn)
        approvals.expire(room, turn)
        limits.enforce(room, turn)
        lifecycle.close_if_done(room, turn)
    running.fire_due(room)
    clearing.start_if_due(room)
    if not room.in_flight.clearing:
        commands.start_pending(room)
        if request := queue.take_next(room):
            lifecycle.begin(room, request)
    queue.tell_those_waiting(room)
    if turn := room.state.turn:
        calls.start_missing(room, turn)


def _fail_culprit(room: Room, cause: ev.Event) -> None:
    state = room.state
    if isinstance(cause, ev.Claimed):
        room.in_flight.is_claiming = False
    if isinstance(cause, ev.ForgeNews):
        pass  # no request is to blame, and the forge is read again
    elif isinstance(cause, ev.Received):
        room.effects.append(Remember(cause.message.id))
        room.refuse(Request.from_message(cause.message), Bug())
    elif state.pending_commands and (isinstance(cause, ev.JobDone) or not state.turn):
        room.refuse(state.pending_commands.pop(0).request, Bug())
    elif turn := state.turn:
        if isinstance(cause, ev.CallResult):
            lifecycle.stopped(turn)  # if that call carried the abort, the same bug would strike at every observation
        lifecycle.fail(room, turn, Bug(), "band-runtime")
    elif state.queue:
        room.refuse(state.queue.pop(0), Bug())
