"""Which model a request gets, and when, after a provider has failed. `outages.py` acts on the failure."""

from dataclasses import replace
from operator import itemgetter

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.requests import Outage, Request
from band_opencode.core.room import Room
from band_opencode.core.state import Task


def for_a_turn(room: Room, task: Task, request: Request) -> Request:
    """With the choices for the turn that is beginning."""
    outage = request.outage
    if outage and has_been_given_another_model(room, outage):
        request = replace(request, outage=None, choices=None)
    elif outage:
        model = next_model(room, outage)
        is_the_first = model == (outage.first.model or "")
        could_try_at = max(outage.try_again_at.get(model, room.now), outage.since)
        late_s = room.now - could_try_at
        choices = outage.first if is_the_first else Choices(model, None, outage.first.mode)
        return replace(request, choices=choices, outage=replace(outage, since=outage.since + max(late_s, 0)))
    choices = request.choices or room.choices
    to_return_to = task.session.model_to_return_to if task.session else None
    return replace(request, choices=choices.but("model", choices.model or to_return_to))


def usable_models(room: Room, outage: Outage) -> list[str]:
    """A person's choice is never replaced."""
    models = [outage.first.model or "", *(() if outage.picked else room.policy.fallback_models)]
    return [model for model in models if model not in outage.unusable]


def next_model(room: Room, outage: Outage) -> str:
    """One that has not failed yet, or else the one whose wait ends first."""
    usable = usable_models(room, outage)
    return min(usable, key=lambda model: outage.try_again_at.get(model, 0), default=outage.first.model or "")


def next_try_at(room: Room, outage: Outage) -> float:
    return outage.try_again_at.get(next_model(room, outage), 0)


def waiting_request(room: Room) -> Request | None:
    """There can be two, if the first is an agent's and is paused. Then it is the one that has longer to wait."""
    tries = ((next_try_at(room, request.outage), request) for request in room.state.queue if request.outage)
    return max(tries, key=itemgetter(0), default=(0, None))[1]


def is_waiting(room: Room) -> bool:
    """The room's later requests wait too, since they would fare no better."""
    request = waiting_request(room)
    if request is None or request.outage is None or has_been_given_another_model(room, request.outage):
        return False
    return not room.is_due(next_try_at(room, request.outage))


def has_been_given_another_model(room: Room, outage: Outage) -> bool:
    return room.state.chosen.get("model") != outage.picked or room.choices.model not in (None, outage.first.model)


def note_model_to_return_to(task: Task, model: str | None) -> None:
    if task.session:
        task.session = replace(task.session, model_to_return_to=model)
