"""Every transition of a turn, in the order in which they happen. Nothing else changes its phase, delivery or outcome.

A turn is one request's time with the model. Its *phase* says where it stands with OpenCode:

    PREPARING   Getting the session ready. The prompt that is due has not been sent.
    RUNNING     The prompt's id is stored, and the prompt may have been sent.
    RESENDING   The prompt seems lost, and is being prepared again under the same id. It may yet start by itself.
    STOPPING    The outcome is decided, and OpenCode is being made to stop.
    OVER        The outcome is decided, and OpenCode is quiet.

Its *delivery* says where it stands with the request's origin: UNCLAIMED, CLAIMED, then SETTLED. No prompt is sent
before the claim. Settling comes with the outcome, or earlier if the turn has to wait for a person.

Its *outcome* is decided once, by whichever comes first: the prompt's end (`outcomes.py`), a failure (`calls.py`,
`progress.py`), a limit (`limits.py`), a person (`intake.py`, `commands/control.py`), or a stricter config
(`policy_changes.py`).
"""

from dataclasses import replace
from typing import cast

from band_opencode.core.effects import TurnEnded
from band_opencode.core.model.history import Account, Ending
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Request
from band_opencode.core.output import folding, notices, posts
from band_opencode.core.room import Room
from band_opencode.core.schedules import running
from band_opencode.core.state import (
    Action,
    AppliedPolicy,
    Delivery,
    Invocation,
    LastTurn,
    Outcome,
    Phase,
    Reason,
    Session,
    Turn,
    TurnPrompt,
)
from band_opencode.core.turn import accounting, queue, steering, worktrees

NEXT_PHASES = {
    Phase.PREPARING: {Phase.RUNNING, Phase.OVER},
    Phase.RUNNING: {Phase.PREPARING, Phase.RESENDING, Phase.STOPPING},
    Phase.RESENDING: {Phase.RUNNING, Phase.STOPPING},
    Phase.STOPPING: {Phase.OVER},
    Phase.OVER: set(),
}


def _move(turn: Turn, phase: Phase) -> None:
    assert phase in NEXT_PHASES[turn.phase], f"a turn cannot go from {turn.phase} to {phase}"
    turn.phase = phase


# Beginning


def begin(room: Room, request: Request) -> None:
    state = room.state
    state.turns_started += 1
    request = replace(request, choices=request.choices or room.choices)
    reason = Reason.AFTER_STOP if request.id == state.held_request_id else Reason.REQUEST
    account = request.account or Account()
    turn = state.turn = Turn(state.turns_started, request, room.now, [TurnPrompt(reason)], account=account)
    if request.fresh and reason is Reason.REQUEST:
        room.archive_session()
        worktrees.leave(room)
    worktrees.start_again_if_unfinished(room)
    if not request.origin.is_message and request.account is None and not state.is_muted:
        room.notify(f"Starting on {notices.named(room, request, 200)}.", None)
    if request.is_foreign:
        _follow_foreign_prompt(room, turn)
    elif request.prompt_id and state.session:  # a steer that met the last turn's end, and may be running by itself
        send_prompt(room, turn, state.session, request.prompt_id)
        steering.gather(room, turn)
    room.call_within(0)


def _follow_foreign_prompt(room: Room, turn: Turn) -> None:
    claimed(turn)
    if room.state.session is None:  # `/new` came first
        decide(room, turn, Outcome.CANCELLED)
        return
    send_prompt(room, turn, room.state.session, turn.request.id)
    if room.state.is_muted:
        decide(room, turn, Outcome.CANCELLED)


def claimed(turn: Turn) -> None:
    turn.delivery = Delivery.CLAIMED


def has_an_older_request(room: Room, turn: Turn) -> bool:
    """A claim's listing can turn up a message whose push was missed. A fresh turn has left the room's session."""
    waiting = queue.next_in_line(room)
    return waiting is not None and waiting.made_at < turn.request.made_at and not turn.request.fresh


def give_way_to_an_older_request(room: Room, turn: Turn) -> bool:
    must_give_way = turn.phase is Phase.PREPARING and not turn.prompt_ids and has_an_older_request(room, turn)
    if must_give_way:
        give_way(room, turn)
    return must_give_way


def give_way(room: Room, turn: Turn) -> None:
    """Other work has to go first, while this turn has no prompt running. Its request goes back in the queue."""
    if turn.prompt_ids:
        room.state.held_request_id = turn.request.id
    queue.put_in_order(room, _with_account(room, turn))
    _remove(room, turn)


def start_over(turn: Turn) -> None:
    """The session was lost before any prompt was sent. A new one has no earlier work to carry on from."""
    turn.prompts = [TurnPrompt(Reason.REQUEST)]


# Running


def send_prompt(room: Room, turn: Turn, session: Session, new_prompt_id: str) -> None:
    state, policy = room.state, AppliedPolicy.of(room.policy)
    if turn.phase is Phase.RESENDING and turn.sent_under:  # it goes to the OpenCode that seems to have lost it
        policy = replace(policy, runtime=turn.sent_under.runtime)
    _move(turn, Phase.RUNNING)
    turn.prompt.id = turn.prompt.id or new_prompt_id  # a lost prompt keeps its id, so that it cannot run twice
    turn.session, turn.sent_under, turn.last_step_was_final = session, policy, False
    room.note_followed(turn.prompt.id)
    # `/undo` covers a held request's earlier turn too.
    if not (turn.has_prompted_for(Reason.AFTER_STOP) and state.last_prompt_id and not state.is_undone):
        state.last_prompt_id, state.is_undone = turn.prompt_ids[0], False


def take_back_unsent_prompt(room: Room, turn: Turn) -> None:
    _move(turn, Phase.PREPARING)
    turn.prompts[-1] = TurnPrompt(turn.prompt.reason)
    room.in_flight.unconfirmed = None
    room.call_within(0)
    give_way_to_an_older_request(room, turn)


def resend_prompt(room: Room, turn: Turn, without_media: bool) -> None:
    _move(turn, Phase.RESENDING)
    turn.prompt.resends += 1
    turn.prompt.without_media |= without_media
    room.call_within(0)


def lost_prompt_started(turn: Turn) -> None:
    _move(turn, Phase.RUNNING)


def follow_up(room: Room, turn: Turn, reason: Reason) -> None:
    """The prompt stopped short of an answer, so another asks the model to go on. A waiting steer is that other."""
    steer_id = steering.waiting_prompt_id(turn)
    if steer_id is None:
        _move(turn, Phase.PREPARING)
    turn.prompts.append(TurnPrompt(reason, steer_id))
    room.note_followed(steer_id or "")
    room.in_flight.unconfirmed = None
    room.call_within(0)


# Ending


def decide(room: Room, turn: Turn, outcome: Outcome) -> bool:
    """Fix the turn's outcome, and have OpenCode stop. False if it already had one."""
    if turn.outcome:
        return False
    turn.outcome = outcome
    folding.summarise(room, turn)
    _move(turn, Phase.OVER if turn.phase is Phase.PREPARING else Phase.STOPPING)
    accounting.note_abandoned_asks(room, turn)
    if turn.asks:
        room.state.last_ask_closed_at = room.now
    turn.asks, turn.answers = [], {}
    room.in_flight.unconfirmed = None
    room.call_within(0)
    return True


def fail(room: Room, turn: Turn, problem: Problem, provider: str = "opencode", condition: str | None = None) -> None:
    if decide(room, turn, Outcome.FAILED):
        turn.error = room.report(turn.request, problem, provider, condition)


def hold(room: Room, turn: Turn) -> None:
    """Abandon the turn, and keep its request to carry on with later."""
    if turn.request.is_foreign:
        decide(room, turn, Outcome.CANCELLED)
    elif turn.has_given_its_answer and Action.REPLIED in turn.actions:
        decide(room, turn, Outcome.REPLIED)
    elif decide(room, turn, Outcome.HELD) and len(turn.prompts) > 1:
        room.state.held_request_id = turn.request.id


def stopped(turn: Turn) -> None:
    """OpenCode is quiet, or there is no more that can be done to stop it."""
    if turn.phase is Phase.STOPPING:
        _move(turn, Phase.OVER)


def settle(room: Room, turn: Turn) -> None:
    if turn.delivery is not Delivery.SETTLED:
        room.settle(turn.request, turn.error, is_claimed=turn.delivery is Delivery.CLAIMED)
        turn.delivery = Delivery.SETTLED


def close_if_done(room: Room, turn: Turn) -> None:
    if turn.outcome is None or room.in_flight.is_claiming:  # a claim landing after the settlement would undo it
        return
    if turn.outcome is not Outcome.HELD:
        settle(room, turn)
    if turn.phase is not Phase.OVER:
        return
    if turn.usage.tokens and room.policy.narration != "quiet":
        room.post([posts.usage(turn.usage)])
    if turn.outcome is Outcome.HELD:
        queue.put_in_order(room, _with_account(room, turn))
    else:
        room.record(_with_account(room, turn), cast(Ending, turn.outcome.value), turn.error)
        running.note_outcome(room, turn.request, turn.outcome)
        room.state.last_turn = LastTurn(turn.started_at, room.now, turn.request.requester)
        queue.count_exchange(room, turn)
    if turn.outcome in (Outcome.REPLIED, Outcome.SILENT):
        room.forget_conditions("failure:")
        if turn.request.ship:
            room.state.pending_commands.append(Invocation(turn.request, "ship", turn.request.body))
    room.effects.append(TurnEnded(turn.request.id, turn.outcome, room.now - turn.started_at, turn.error))
    _remove(room, turn)


def _with_account(room: Room, turn: Turn) -> Request:
    return replace(turn.request, account=accounting.so_far(room, turn), prompt_id=None)


def _remove(room: Room, turn: Turn) -> None:
    folding.summarise(room, turn)  # if it is giving way
    worktrees.note_changes(room, turn)
    steering.close(room, turn)
    room.state.turn = None
    room.in_flight.forget_turn()
