"""A provider's bad hour. The turn is held, and its request goes on in the same session: on another model, or later."""

from dataclasses import replace

from band_opencode.core.model.observations import Retry
from band_opencode.core.model.problems import Problem, ProviderDown
from band_opencode.core.model.requests import Outage
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, duration
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Turn
from band_opencode.core.turn import lifecycle, models

# How long OpenCode is left to retry by itself: how many retries, and the longest wait for one.
PATIENCE = (5, 120)
PATIENCE_WITH_A_FALLBACK = (2, 15)
WAITS_S = (60, 120, 300, 600, 900)  # between a model's tries; the last repeats
GIVE_UP_AFTER_S = 6 * 3600


def provider_retrying(room: Room, turn: Turn, retry: Retry) -> None:
    tried = _after_a_failure(room, turn, retry.reason, 0)
    has_a_fallback = models.next_try_at(room, tried) <= room.now and not turn.request.is_foreign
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
    outage = _after_a_failure(room, turn, str(problem), resets_at)
    is_in_time = max(models.next_try_at(room, outage), room.now) <= outage.since + GIVE_UP_AFTER_S
    if turn.request.is_foreign or not (is_in_time and models.usable_models(room, outage)):
        _give_up(room, turn, problem, outage, resets_at)
        return
    if not models.has_been_given_another_model(room, outage):
        outage = _tell_what_comes_next(room, turn, outage)
    if room.policy.fallback_models and room.choices.model is None:
        models.note_model_to_return_to(room.state.task, outage.first.model)
    turn.request = replace(turn.request, outage=outage)
    turn.reply_step_id = None  # the model was still at work, so what it had said was not its answer
    lifecycle.hold(room, turn)


def _tell_what_comes_next(room: Room, turn: Turn, outage: Outage) -> Outage:
    failed, successor = _model_of(room, turn), models.next_model(room, outage)
    wait_s, listener = models.next_try_at(room, outage) - room.now, room.listener_for(turn.request)
    if successor not in outage.try_again_at:
        room.notify(f"{_named(failed)} has failed, so {code(successor)} takes over. {outage.reason}", listener)
    elif failed in outage.unusable:
        room.notify(f"I cannot use {_named(failed)}. {outage.reason}", listener)
    if wait_s <= 0 or outage.has_waited:
        return outage
    plan = f"I will try again in {duration(wait_s)}, and go on trying for {duration(GIVE_UP_AFTER_S)}."
    room.notify(f"{outage.reason} {plan} `/stop` gives up, and `/model` chooses another.", listener)
    return replace(outage, has_waited=True)


def _give_up(room: Room, turn: Turn, problem: Problem, outage: Outage, resets_at: float | None) -> None:
    request = turn.request
    if resets_at and resets_at > room.now + GIVE_UP_AFTER_S:
        advice = f"It asks for a wait of {duration(resets_at - room.now)}. Ask again then, or choose another `/model`."
    elif outage.has_waited:
        advice = f"I have tried for {duration(room.now - outage.since)}, and now give up."
    else:
        advice = "Try again later, or choose another `/model`."
    lifecycle.fail(room, turn, Problem(f"{problem} {advice}", problem.code))
    if outage.has_waited and request.origin.is_message and not request.ship:  # that failure mentions nobody
        room.notify(f"I have given up on {notices.named(room, request)}.", request.requester)


def _after_a_failure(room: Room, turn: Turn, reason: str, resets_at: float | None) -> Outage:
    model, first = _model_of(room, turn), turn.request.choices or room.choices
    outage = turn.request.outage or Outage(room.now, first.but("model", model or None), room.state.chosen.get("model"))
    if Action.WORKED in turn.actions:  # it got somewhere, so this is a new outage
        outage = replace(outage, since=room.now, failures={}, worked_s=outage.worked_s + turn.compute_s)
    failures = outage.failures.get(model, 0) + 1
    wait_s = WAITS_S[min(failures, len(WAITS_S)) - 1]
    return replace(
        outage,
        reason=reason,
        failures={**outage.failures, model: failures},
        try_again_at={**outage.try_again_at, model: max(resets_at or 0, room.now + wait_s)},
        unusable=(*outage.unusable, model) if resets_at is None else outage.unusable,
    )


def _model_of(room: Room, turn: Turn) -> str:
    """Empty if OpenCode chose it, and has not said which."""
    request = turn.request
    asked_for = (request.choices or room.choices).model
    return asked_for or ("" if request.outage else room.state.task.effective.model or "")


def _named(model: str) -> str:
    return code(model) if model else "The model"
