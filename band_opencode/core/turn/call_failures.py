"""What a turn does when one of its calls fails: try again, wait, go on another way, or fail too."""

from dataclasses import replace

from band_opencode.core import tasks
from band_opencode.core.forge import following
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
from band_opencode.core.output import notices
from band_opencode.core.output.text import code
from band_opencode.core.room import Room
from band_opencode.core.state import Phase, Reason, Turn
from band_opencode.core.turn import delivery, lifecycle, outages, progress

MAX_FAILED_CALLS = 8
MAX_PROGRAM_TRIES = 3  # the program itself may be what brings OpenCode down
OLD_RUNTIME_WAIT_S = 30


def take(room: Room, turn: Turn, problem: Problem) -> None:
    """Where this changes nothing, the call is simply made again."""
    in_flight = room.in_flight
    in_flight.steers_sent.clear()
    if isinstance(problem, Unreachable):
        wait_for_opencode(room, turn, problem)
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
    elif turn.is_preparing or isinstance(problem, SessionGone):
        lifecycle.fail(room, turn, problem)
        lifecycle.stopped(turn)
    elif prompt_was_refused and turn.phase is Phase.RUNNING:
        progress.resend_or_fail(room, turn, problem)
    elif in_flight.failed_calls >= MAX_FAILED_CALLS:
        lifecycle.stopped(turn)  # if it was the abort that kept failing
        lifecycle.fail(room, turn, problem)


def wait_for_opencode(room: Room, turn: Turn, problem: Unreachable) -> None:
    in_flight = room.in_flight
    in_flight.unconfirmed = None
    in_flight.waits_for_a_process = isinstance(problem, NoProcessFree)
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
        model = room.state.task.effective.model
        if model and not room.choices.model:  # the sandbox's default may be another
            room.state.chosen["model"] = model
            turn.request = replace(turn.request, choices=room.choices_for(turn.request).but("model", model))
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
    turn.request = replace(turn.request, choices=room.choices_for(turn.request).but(setting, None))
    if room.choices.get(setting) == unknown.value:
        state.chosen[setting] = None
    room.notify(notices.reset_to_auto(unknown), turn.request.requester)
    room.call_within(0)
