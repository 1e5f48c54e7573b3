"""The calls that move a turn on: which to make next, and what to do with each result or failure."""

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
    NoModel,
    NoProcessFree,
    Outdated,
    Problem,
    ProgramCutOff,
    SessionBusy,
    SessionGone,
    UnknownChoice,
    Unreachable,
)
from band_opencode.core.model.project_commands import split_invocation
from band_opencode.core.model.requests import FromForge, FromWebhook
from band_opencode.core.model.worktrees import Reopened
from band_opencode.core.output import notices, posts
from band_opencode.core.output.text import code, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import ClaimState, Outcome, Phase, Reason, Session, Turn
from band_opencode.core.turn import delivery, lifecycle, outages, progress, prompting, steering, worktrees

RECONCILE_EVERY_S = 10  # whatever the event stream does or does not say
RECONCILE_WATCHED_S = 600  # for a turn that waits for a person, while the runtime watches its asks
RETRY_CALL_S = 1.5
PREPARATION_KEEPS_S = 5
MAX_FAILED_CALLS = 8
MAX_PROGRAM_TRIES = 3  # the program itself may be what brings OpenCode down
OLD_RUNTIME_WAIT_S = 30

_BEFORE_SENDING = (Phase.PREPARING, Phase.RESENDING)


def start_missing(room: Room, turn: Turn) -> None:
    in_flight = room.in_flight
    if turn.claim is ClaimState.UNCLAIMED and not in_flight.is_claiming and _needs_claim(turn):
        in_flight.is_claiming = True
        room.effects.append(fx.Claim(turn.number, turn.request.origin.message_to_claim(turn.request.id)))
    if not in_flight.is_calling and (call := _next_call(room, turn)):
        in_flight.is_calling, in_flight.is_sending = True, isinstance(call, fx.Send)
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
    if turn.phase in _BEFORE_SENDING and in_flight.prepared:
        if turn.claim is ClaimState.UNCLAIMED:
            return None
        (prepared, prepared_at), in_flight.prepared = in_flight.prepared, None
        if room.now - prepared_at <= PREPARATION_KEEPS_S:
            return _send(room, turn, prepared)
        room.call_within(0)
    if not room.is_due(in_flight.next_call_at):
        return None
    if turn.phase in _BEFORE_SENDING or turn.is_delivering:
        return _next_step_or_none(room, turn)
    assert turn.session and turn.prompt.id
    answers = sorted(turn.answers.values(), key=_is_reject)  # a reject also rejects the session's other asks
    abort, steer = turn.phase is Phase.STOPPING, steering.take_prompt(room, turn)
    steer_ids = steering.waiting_prompt_ids(turn)
    return fx.Reconcile(turn.number, turn.session, turn.prompt.id, tuple(answers), abort, steer, steer_ids)


def _next_step_or_none(room: Room, turn: Turn) -> fx.Call | None:
    try:
        return _next_delivery_step(room, turn) if turn.is_delivering else _next_preparation(room, turn)
    except Unreachable as problem:
        _wait_for_opencode(room, turn, problem)
        room.in_flight.next_call_at = room.now + RETRY_CALL_S
        room.is_due(room.in_flight.next_call_at)
        return None
    except Problem as problem:
        lifecycle.fail(room, turn, problem, "band-runtime")
        room.is_due(room.now + 0.001)  # to close the turn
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
        job = jobs.ReadProjectCommands(state.task.session, (turn.request.choices or room.choices).mode)
    if job:
        return fx.TurnJob(turn.number, job)
    return fx.Prepare(turn.number, state.task.session, turn.request.choices or room.choices)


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
    return jobs.ReadFailingLogs(None, jobs.ReadRemoteAddress(None, room.policy, worktree.base), commit, names, base)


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
        lifecycle.decide(room, turn, Outcome.CANCELLED)
    elif event.result == "refused":
        lifecycle.fail(room, turn, Problem(f"I could not take this message. {event.refusal}"), "band-runtime")
    elif not lifecycle.give_way_to_an_older_request(room, turn):
        lifecycle.claimed(turn)
        turn.request = replace(turn.request, attachments=event.attachments or turn.request.attachments)


def call_returned(room: Room, event: ev.CallResult) -> None:
    room.in_flight.is_calling = False
    _take_result(room, event)
    turn, is_watched = room.state.turn, isinstance(event, ev.Observed) and event.observation.is_watched
    only_waits = turn and turn.phase is Phase.RUNNING and turn.asks and not turn.answers
    if turn and turn.is_delivering:
        return  # each of its results says when to go on
    room.call_within(RECONCILE_WATCHED_S if is_watched and only_waits else RECONCILE_EVERY_S)


def _take_result(room: Room, event: ev.CallResult) -> None:
    in_flight, turn = room.in_flight, room.state.turn
    if turn is None or turn.number != event.turn or turn.phase is Phase.OVER:
        return
    if isinstance(event, ev.CallFailed):
        _failed(room, turn, event.problem)
        return
    in_flight.failed_calls, in_flight.unreachable_since = 0, None
    if isinstance(event, ev.Recalled):
        _recalled(room, turn, event)
        return
    room.state.told -= {"down", "busy"}
    if isinstance(event, ev.TurnJobDone):
        _job_done(room, turn, event)
    elif isinstance(event, ev.Prepared) and turn.phase in _BEFORE_SENDING:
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
        command = event.result.get(invocation[0])
        turn.instructions = command.render(with_handles(invocation[1], room.roster)) if command else ""
    room.call_within(0)


def _prepared(room: Room, turn: Turn, event: ev.Prepared) -> None:
    state, task, session = room.state, room.state.task, event.session
    if state.announced_session_id != session.id:
        state.announced_session_id = session.id
        written_at = datetime.fromtimestamp(room.now, UTC).isoformat()
        verb = "resumed" if task.session else "created"
        room.post([posts.session(verb, session.id, room.agent.server_name, room.id, written_at)])
    known = task.session or session
    topic = known.topic or one_line(room.agent.secrets.mask(with_handles(turn.request.body, room.roster)))
    task.session = replace(
        session, topic=topic, followed_prompt_id=known.followed_prompt_id, model_to_return_to=known.model_to_return_to
    )
    state.is_mode_unchecked &= event.choices.mode != room.choices.mode
    room.in_flight.prepared = (event, room.now)


def _failed(room: Room, turn: Turn, problem: Problem) -> None:
    in_flight = room.in_flight
    room.call_within(RETRY_CALL_S)
    in_flight.steers_sent.clear()
    if isinstance(problem, Unreachable):
        _wait_for_opencode(room, turn, problem)
        return
    in_flight.unreachable_since = None
    in_flight.failed_calls += 1
    if isinstance(problem, ProgramCutOff) and in_flight.failed_calls < MAX_PROGRAM_TRIES:
        return  # whatever prepares or delivers a turn can be run again, as it is after a restart
    prompt_was_refused = in_flight.is_sending and (problem.code or "").startswith("4")
    if turn.is_delivering:
        delivery.step_failed(room, turn, problem)
    elif isinstance(problem, Outdated):
        following.skip(room, turn, str(problem))
    elif isinstance(problem, SessionBusy):
        _wait_for_session(room, turn)
    elif isinstance(problem, SessionGone) and not turn.prompt_ids:
        _replace_session(room, turn)
    elif isinstance(problem, UnknownChoice | NoModel) and outages.take(room, turn, problem):
        pass
    elif isinstance(problem, UnknownChoice):
        _drop_choice_or_fail(room, turn, problem)
    elif turn.phase in _BEFORE_SENDING or isinstance(problem, SessionGone):
        lifecycle.fail(room, turn, problem)
        lifecycle.stopped(turn)
    elif prompt_was_refused and turn.phase is Phase.RUNNING:
        progress.resend_or_fail(room, turn, problem)
    elif in_flight.failed_calls >= MAX_FAILED_CALLS:
        lifecycle.stopped(turn)  # if it was the abort that kept failing
        lifecycle.fail(room, turn, problem)


def _wait_for_opencode(room: Room, turn: Turn, problem: Unreachable) -> None:
    in_flight = room.in_flight
    in_flight.unconfirmed, in_flight.waits_for_a_process = None, isinstance(problem, NoProcessFree)
    is_on_old_runtime = turn.has_a_prompt_out and turn.sent_under and turn.sent_under.runtime != room.policy.runs_on
    if in_flight.unreachable_since is None:  # a single miss is not worth telling
        in_flight.unreachable_since = room.now
    elif is_on_old_runtime and room.now - in_flight.unreachable_since > OLD_RUNTIME_WAIT_S:
        text = (
            "The room's `runtime` has changed, and I cannot reach the OpenCode where this turn began. Ask me to go on."
        )
        lifecycle.fail(room, turn, Problem(text))
        lifecycle.stopped(turn)
    elif not room.state.is_muted:
        when = "one is free" if in_flight.waits_for_a_process else "it is back"
        room.alert("down", f"{problem} Messages wait, and I will carry on when {when}.", turn.request.requester)


def _wait_for_session(room: Room, turn: Turn) -> None:
    if turn.phase is Phase.RESENDING:
        lifecycle.lost_prompt_started(turn)
    elif room.in_flight.failed_calls >= MAX_FAILED_CALLS:
        text = "Something else is running in this room's OpenCode session. I will wait for it; `/new` moves on."
        room.alert("busy", text, turn.request.requester)


def _replace_session(room: Room, turn: Turn) -> None:
    text = "OpenCode no longer has this room's session. I am starting a new one from recent messages."
    if room.policy.is_confined and (session := room.state.task.session):
        text = (
            f"This room is confined, and I could not bring session {code(session.id)} into its sandbox. "
            "I am starting a new one from recent messages. If the OpenCode where it began still has it, `/resume 1` "
            "goes back to it once that one is running, or once the operator sets `confine = false`."
        )
        if not room.choices.model and (
            model := room.state.task.effective.model
        ):  # the sandbox's default may be another
            room.state.chosen["model"] = model
            turn.request = replace(turn.request, choices=(turn.request.choices or room.choices).but("model", model))
            text += f" The model stays {code(model)}."
    tasks.end_session(room, room.state.task)
    room.state.task.needs_history = True
    lifecycle.start_over(turn)
    room.notify(text, turn.request.requester)
    room.call_within(0)


def _drop_choice_or_fail(room: Room, turn: Turn, unknown: UnknownChoice) -> None:
    """A value that has never worked here is a mistake to report, not to drop. A turn also keeps its mode."""
    state, setting = room.state, unknown.setting
    was_chosen = setting in state.chosen or (setting == "variant" and "model" in state.chosen)
    to_return_to = state.task.session and state.task.session.model_to_return_to
    has_worked = was_chosen or unknown.value in (state.task.effective.get(setting), to_return_to)
    has_begun = bool(turn.prompt_ids) or turn.has_prompted_for(Reason.AFTER_STOP)
    if not has_worked or (setting == "mode" and (state.is_mode_unchecked or has_begun)):
        remedy = "Choose" if was_chosen else "Correct it in the config, or choose"
        lifecycle.fail(room, turn, Problem(f"{unknown} {remedy} with `/{setting}`."))
        return
    turn.request = replace(turn.request, choices=(turn.request.choices or room.choices).but(setting, None))
    if room.choices.get(setting) == unknown.value:
        state.chosen[setting] = None
    room.notify(notices.reset_to_auto(unknown), turn.request.requester)
    room.call_within(0)
