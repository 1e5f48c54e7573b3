"""Sentences that several rules tell a room."""

from band_opencode.core.model.problems import UnknownChoice
from band_opencode.core.model.requests import Request
from band_opencode.core.model.usage import dollars
from band_opencode.core.output.text import code, duration, listing, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Turn
from band_opencode.core.turn import models

MAX_APPROVERS_NAMED = 5


def approvers(room: Room) -> str:
    """Whom to turn to. Only those in the room can act there."""
    present = sorted(room.approvers_present(), key=lambda person: (person.is_agent, person.id != room.owner.id))
    names = [f"@{person.label}" for person in present[:MAX_APPROVERS_NAMED]]
    return listing(names, total=len(present)) or f"none is in this room, so add my owner, @{room.owner.label}"


def named(room: Room, request: Request, limit: int = 60) -> str:
    text = f'"{one_line(room.agent.secrets.mask(request.body), limit)}"'
    return f"{request.source}'s {text}" if request.origin.is_message else f"{text}, from {request.source}"


def commanding(room: Room) -> str:
    return f"working on {code(str(room.state.pending_commands[0]))}"


def doing(room: Room, turn: Turn) -> str:
    if turn.asks:
        verb = "waiting for an answer on"
    elif turn.outcome:
        verb = "stopping"
    else:
        verb = "shipping" if turn.is_delivering else "working on"
    return f"{verb} {named(room, turn.request)} ({duration(room.now - turn.started_at)})"


def how_far_it_shipped(turn: Turn) -> str | None:
    """For a turn that was to ship, and was stopped."""
    if not turn.request.ship or turn.outcome is not Outcome.CANCELLED:
        return None
    if not turn.request.shipping.has_begun_to_push:
        return "Nothing was pushed."
    if turn.has_pushed:
        return "The branch was pushed, and what follows a push may or may not have been done."
    return "The work is committed. The push was cut short, so the remote may or may not have it."


def budget_spent(room: Room) -> str:
    budget, wait = dollars(room.daily_budget_usd or 0), duration(room.agent.ledger.resets_at - room.now)
    return f"Today's budget of {budget} is spent. It resets at 00:00 UTC, in {wait}; new work waits until then."


def waiting_for_the_model(room: Room) -> str:
    request = models.waiting_request(room)
    assert request and request.outage
    wait = duration(models.next_try_at(room, request.outage) - room.now)
    text = f"I am waiting to go on with {named(room, request)}, and later work waits behind it."
    return f"{text} {request.outage.reason} The next try is in {wait}."


def reset_to_auto(unknown: UnknownChoice) -> str:
    return f"The {unknown.setting} {code(unknown.value)} is not on offer now, so it is back to `auto`."
