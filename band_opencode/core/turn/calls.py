"""The calls that move a turn on: which to make next, and what to do with each result. `call_failures` has the rest."""

import math
from dataclasses import replace
from datetime import UTC, datetime

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs, tasks
from band_opencode.core.asks.types import Answer, PermissionAnswer
from band_opencode.core.forge import following
from band_opencode.core.model.chat import with_handles
from band_opencode.core.model.problems import (
    Problem,
    Unreachable,
)
from band_opencode.core.model.project_commands import split_invocation
from band_opencode.core.model.requests import FromForge, FromWebhook
from band_opencode.core.model.worktrees import Reopened
from band_opencode.core.output import posts
from band_opencode.core.output.text import one_line
from band_opencode.core.room import Room
from band_opencode.core.state import ClaimState, Outcome, Phase, Session, Turn
from band_opencode.core.turn import (
    call_failures,
    delivery,
    lifecycle,
    progress,
    prompting,
    steering,
    worktrees,
)

RECONCILE_EVERY_S = 10  # whatever the event stream does or does not say
RECONCILE_WATCHED_S = 600  # for a turn that waits for a person, while the runtime watches its asks
RETRY_CALL_S = 1.5
PREPARATION_KEEPS_S = 5


def start_missing(room: Room, turn: Turn) -> None:
    in_flight = room.in_flight
    if turn.claim is ClaimState.UNCLAIMED and not in_flight.is_claiming and _needs_claim(turn):
        in_flight.is_claiming = True
        room.effects.append(fx.Claim(turn.number, turn.request.origin.message_to_claim(turn.request.id)))
    if not in_flight.is_calling and (call := _next_call(room, turn)):
        in_flight.is_calling = True
        in_flight.is_sending = isinstance(call, fx.Send)
        in_flight.is_aborting = isinstance(call, fx.Reconcile) and call.abort
        in_flight.next_call_at = math.inf
        room.effects.append(call)


def _needs_claim(turn: Turn) -> bool:
    """Band settles only a message that was claimed, even one whose turn is over before it began."""
    return turn.outcome is None or (turn.request.origin.is_message and turn.outcome is not Outcome.HELD)


def _next_call(room: Room, turn: Turn) -> fx.Call | None:
    in_flight = room.in_flight
    if turn.phase is Phase.OVER:
        return None
    if turn.is_preparing and in_flight.prepared:
        if turn.claim is ClaimState.UNCLAIMED:
            return None
        prepared, prepared_at = in_flight.prepared
        in_flight.prepared = None
        if room.now - prepared_at <= PREPARATION_KEEPS_S:
            return _send(room, turn, prepared)
        room.call_within(0)
    if not room.is_due(in_flight.next_call_at):
        return None
    if turn.is_preparing or turn.is_delivering:
        return _next_step_or_none(room, turn)
    return _reconcile(room, turn)


def _reconcile(room: Room, turn: Turn) -> fx.Reconcile:
    assert turn.session and turn.prompt.id
    return fx.Reconcile(
        turn.number,
        turn.session,
        turn.prompt.id,
        answers=tuple(sorted(turn.answers.values(), key=_is_reject)),  # a reject also rejects the session's other asks
        abort=turn.phase is Phase.STOPPING,
        steer=steering.take_prompt(room, turn),
        steer_ids=steering.waiting_prompt_ids(turn),
    )


def _next_step_or_none(room: Room, turn: Turn) -> fx.Call | None:
    try:
        return _next_delivery_step(room, turn) if turn.is_delivering else _next_preparation(room, turn)
    except Unreachable as problem:
        call_failures.wait_for_opencode(room, turn, problem)
        room.in_flight.next_call_at = room.now + RETRY_CALL_S
        room.wake_at(room.in_flight.next_call_at)
        return None
    except Problem as problem:
        lifecycle.fail(room, turn, problem, "band-runtime")
        room.wake_at(room.now + 0.001)  # to close the turn
        return None


def _next_delivery_step(room: Room, turn: Turn) -> fx.Call | None:
    if turn.phase is Phase.PULL_REQUEST:
        return None  # it waits for the forge's outbox
    if turn.phase is Phase.PREPARING:
        if job := worktrees.next_step(room, turn):
            return fx.TurnJob(turn.number, job)
        if turn.claim is ClaimState.UNCLAIMED:
            return None
        lifecycle.deliver_further(turn)
    return fx.TurnJob(turn.number, delivery.next_step(room, turn))


def _next_preparation(room: Room, turn: Turn) -> fx.Call:
    state = room.state
    if state.task.needs_history:
        return fx.Recall(turn.number)
    job = worktrees.next_step(room, turn) or _logs_to_read(room, turn)
    if job is None and turn.instructions is None and split_invocation(turn.request.body):
        job = jobs.ReadProjectCommands(state.task.session, room.choices_for(turn.request).mode)
    if job:
        return fx.TurnJob(turn.number, job)
    return fx.Prepare(turn.number, state.task.session, room.choices_for(turn.request))


def _logs_to_read(room: Room, turn: Turn) -> jobs.ReadFailingLogs | None:
    request, worktree, origin = turn.request, room.worktree, turn.request.origin
    is_about_ci = request.forge_event == "checks" or (isinstance(origin, FromWebhook) and origin.branch)
    if not (is_about_ci and worktree and room.agent.has_forge and turn.logs is None):
        return None
    commit = request.fixes_commit or next(iter(worktree.pushed), worktree.start)
    names = origin.failing if isinstance(origin, FromForge) else ()
    task = room.state.task
    must_compare = isinstance(origin, FromWebhook) and task.base_branch is None  # as polling does for its own
    base = task.pull_request.base[1] if task.pull_request and must_compare else None
    remote = jobs.ReadRemoteAddress(None, room.policy, worktree.base)
    return jobs.ReadFailingLogs(None, remote, commit, names, base)


def _is_reject(answer: Answer) -> bool:
    return isinstance(answer, PermissionAnswer) and answer.decision == "reject"


def _send(room: Room, turn: Turn, prepared: ev.Prepared) -> fx.Send:
    lifecycle.send_prompt(room, turn, prepared.session, prepared.prompt_id)
    room.in_flight.unconfirmed = None
    prompt = steering.carry_into(room, turn, prompting.build(room, turn, prepared.choices))
    return fx.Send(turn.number, prepared.session, prompt)


def claim_returned(room: Room, event: ev.Claimed) -> None:
    room.in_flight.is_claiming = False
    turn = room.state.turn
    if turn is None or turn.number != event.turn or turn.claim is not ClaimState.UNCLAIMED:
        return
    if event.result == "stopped":
        room.state.is_stopped = True
        lifecycle.hold(room, turn)
    elif event.result == "gone":
        if turn.outcome is not Outcome.HELD:  # by the agent's removal, until it is added back
            lifecycle.decide(room, turn, Outcome.CANCELLED)
    elif event.result == "refused":
        lifecycle.fail(room, turn, Problem(f"I could not take this message. {event.refusal}"), "band-runtime")
    elif not lifecycle.give_way_to_an_older_request(room, turn):
        lifecycle.claimed(turn)
        turn.request = replace(turn.request, attachments=event.attachments or turn.request.attachments)


def call_returned(room: Room, event: ev.CallResult) -> None:
    room.in_flight.is_calling = False
    _take_result(room, event)
    turn = room.state.turn
    if turn and turn.is_delivering:
        return  # each of its results says when to go on
    is_watched = isinstance(event, ev.Observed) and event.observation.is_watched
    only_waits = turn and turn.phase is Phase.RUNNING and turn.asks and not turn.answers
    room.call_within(RECONCILE_WATCHED_S if is_watched and only_waits else RECONCILE_EVERY_S)


def _take_result(room: Room, event: ev.CallResult) -> None:
    in_flight, turn = room.in_flight, room.state.turn
    if turn is None or turn.number != event.turn or turn.phase is Phase.OVER:
        return
    if isinstance(event, ev.CallFailed):
        room.call_within(RETRY_CALL_S)
        call_failures.take(room, turn, event.problem)
        return
    in_flight.failed_calls, in_flight.unreachable_since = 0, None
    if isinstance(event, ev.Recalled):
        _recalled(room, turn, event)
        return
    room.state.told -= {"down", "busy"}
    if isinstance(event, ev.TurnJobDone):
        _job_done(room, turn, event)
    elif isinstance(event, ev.Prepared) and turn.is_preparing:
        _prepared(room, turn, event)
    elif isinstance(event, ev.Observed) and turn.phase in (Phase.RUNNING, Phase.STOPPING):
        progress.observed(room, turn, event.observation)
    steering.hurry(room, turn)


def _recalled(room: Room, turn: Turn, event: ev.Recalled) -> None:
    task = room.state.task
    task.needs_history = False
    if event.session_id and not tasks.ways_back(room):
        task.session = Session(event.session_id)
    else:
        task.history = prompting.history(room, turn, event.history)
    room.call_within(0)


def _job_done(room: Room, turn: Turn, event: ev.TurnJobDone) -> None:
    if isinstance(event.job, jobs.DeliveryJob):
        delivery.step_done(room, turn, event.job, event.result)
    elif isinstance(event.job, jobs.GitJob):
        worktrees.step_done(room, turn, event.job, event.result)
        if isinstance(event.result, Reopened) and event.result.has_unpushed_work:
            following.keep_from_pushing(room, turn)
    elif isinstance(event.job, jobs.ReadFailingLogs):
        following.take_logs(room, turn, event.result)
    elif invocation := split_invocation(turn.request.body):
        name, arguments = invocation
        command = event.result.get(name)
        turn.instructions = command.render(with_handles(arguments, room.roster)) if command else ""
    room.call_within(0)


def _prepared(room: Room, turn: Turn, event: ev.Prepared) -> None:
    state, task, session = room.state, room.state.task, event.session
    if state.announced_session_id != session.id:
        state.announced_session_id = session.id
        written_at = datetime.fromtimestamp(room.now, UTC).isoformat()
        verb = "resumed" if task.session else "created"
        room.post([posts.session(verb, session.id, room.agent.server_name, room.id, written_at)])
    known = task.session or session
    topic = known.topic or one_line(room.readable(turn.request))
    task.session = replace(
        session, topic=topic, followed_prompt_id=known.followed_prompt_id, model_to_return_to=known.model_to_return_to
    )
    if event.choices.mode == room.choices.mode:
        state.is_mode_unchecked = False
    room.in_flight.prepared = (event, room.now)
