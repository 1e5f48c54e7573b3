"""Which model a request gets, and when, after a provider has failed. `outages.py` acts on the failure."""

from dataclasses import replace

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.requests import Outage, Request
from band_opencode.core.room import Room
from band_opencode.core.state import Task


def for_a_turn(room: Room, task: Task, request: Request) -> Request:
    """With the choices for the turn that is beginning."""
    outage = request.outage
    if outage and _has_been_given_another_model(room, outage):
        request = replace(request, outage=None, choices=None)
    elif outage:
        model = next_model(room, outage)
        is_the_first = model == (outage.first.model or "")
        return replace(request, choices=outage.first if is_the_first else Choices(model, None, outage.first.mode))
    choices = request.choices or room.choices
    return replace(request, choices=choices.but("model", choices.model or task.model_to_return_to))


def next_model(room: Room, outage: Outage) -> str:
    """One that has not failed yet, or else the one whose wait ends first. A person's choice is never replaced."""
    models = [outage.first.model or "", *(() if outage.picked else room.policy.fallback_models)]
    return min(models, key=lambda model: outage.try_again_at.get(model, 0))


def next_try_at(room: Room, outage: Outage) -> float:
    return outage.try_again_at.get(next_model(room, outage), 0)


def waiting_request(room: Room) -> Request | None:
    """The room's later requests wait behind it, since they would fare no better."""
    for request in room.state.queue:
        outage = request.outage
        if outage and not _has_been_given_another_model(room, outage) and not room.is_due(next_try_at(room, outage)):
            return request
    return None


def _has_been_given_another_model(room: Room, outage: Outage) -> bool:
    return room.state.chosen.get("model") != outage.picked or room.choices.model not in (None, outage.first.model)
