"""A provider's bad hour. The turn is held, and its request goes on in the same session: on another model, or later."""

from dataclasses import replace

from band_opencode.core.model.observations import Retry
from band_opencode.core.model.problems import Problem, ProviderDown
from band_opencode.core.model.requests import Outage
from band_opencode.core.output.text import code, duration
from band_opencode.core.room import Room
from band_opencode.core.state import Turn
from band_opencode.core.turn import lifecycle, models

# How long OpenCode is left to retry by itself: how many retries, and the longest wait for one.
PATIENCE = (5, 120)
PATIENCE_WITH_A_FALLBACK = (2, 15)
WAITS_S = (60, 120, 300, 600, 900)  # between a model's tries; the last repeats
GIVE_UP_AFTER_S = 6 * 3600


def provider_retrying(room: Room, turn: Turn, retry: Retry) -> None:
    tried = _after_a_failure(room, turn, retry.reason, 0)
    has_a_fallback = models.next_try_at(room, tried) <= room.now
    retries, wait_s = PATIENCE_WITH_A_FALLBACK if has_a_fallback else PATIENCE
    if retry.attempt > retries or retry.next_at - room.now > wait_s:
        _go_on_or_fail(room, turn, ProviderDown(f"The model's provider keeps refusing: {retry.reason}."), retry.next_at)
    elif turn.request.outage is None and turn.first_time("retrying"):
        text = f"The model's provider is not answering: {retry.reason}. OpenCode is retrying."
        room.notify(text, turn.request.requester)


def take(room: Room, turn: Turn, problem: Problem) -> bool:
    """False if it is no matter for another model or a wait. A fallback's own fault must not end the request."""
    if isinstance(problem, ProviderDown) and problem.waiting_helps:
        _go_on_or_fail(room, turn, problem, 0)
    elif isinstance(problem, ProviderDown) or _is_on_a_fallback(turn):
        _go_on_or_fail(room, turn, problem, None)
    else:
        return False
    return True


def _is_on_a_fallback(turn: Turn) -> bool:
    outage = turn.request.outage
    return outage is not None and turn.request.choices != outage.first


def _go_on_or_fail(room: Room, turn: Turn, problem: Problem, resets_at: float | None) -> None:
    """With no `resets_at`, this model is not tried again."""
    failed, is_lasting_fault = _model_of(room, turn), resets_at is None and _is_on_a_fallback(turn)
    outage = _after_a_failure(room, turn, str(problem), resets_at)
    next_at, listener = models.next_try_at(room, outage), room.listener_for(turn.request)
    if turn.request.is_foreign or max(next_at, room.now) > outage.since + GIVE_UP_AFTER_S:
        lifecycle.fail(room, turn, Problem(f"{problem}{_why_not_to_wait(room, outage, resets_at)}", problem.code))
        return
    successor = models.next_model(room, outage)
    if next_at <= room.now and successor not in outage.try_again_at:
        room.notify(f"{_named(failed)} has failed, so {code(successor)} takes over. {problem}", listener)
    elif is_lasting_fault:
        room.notify(f"I cannot use {_named(failed)} as a fallback. {problem}", listener)
    if next_at > room.now and not outage.has_waited:
        outage = replace(outage, has_waited=True)
        plan = f"I will try again in {duration(next_at - room.now)}, and go on trying for {duration(GIVE_UP_AFTER_S)}."
        room.notify(f"{problem} {plan} `/stop` gives up, and `/model` chooses another.", listener)
    if room.policy.fallback_models and room.choices.model is None:
        room.state.task.model_to_return_to = outage.first.model
    turn.request = replace(turn.request, outage=outage)
    lifecycle.hold(room, turn)


def _after_a_failure(room: Room, turn: Turn, reason: str, resets_at: float | None) -> Outage:
    model, choices = _model_of(room, turn), turn.request.choices or room.choices
    outage = turn.request.outage or Outage(
        room.now, choices.but("model", model or None), room.state.chosen.get("model")
    )
    failures = outage.failures + (not _is_on_a_fallback(turn))
    wait_s = WAITS_S[min(failures, len(WAITS_S)) - 1]
    at = outage.since + 2 * GIVE_UP_AFTER_S if resets_at is None else max(resets_at, room.now + wait_s)
    return replace(outage, reason=reason, failures=failures, try_again_at={**outage.try_again_at, model: at})


def _model_of(room: Room, turn: Turn) -> str:
    """Empty if OpenCode chose it, and has not said which."""
    request = turn.request
    asked_for = (request.choices or room.choices).model
    return asked_for or ("" if request.outage else room.state.task.effective.model or "")


def _named(model: str) -> str:
    return code(model) if model else "The model"


def _why_not_to_wait(room: Room, outage: Outage, resets_at: float | None) -> str:
    if outage.has_waited:
        return f" I have tried for {duration(room.now - outage.since)}, and now give up."
    if resets_at and resets_at > room.now + GIVE_UP_AFTER_S:
        return f" It asks for a wait of {duration(resets_at - room.now)}. Ask again then, or choose another `/model`."
    return " Try again later, or choose another `/model`."
