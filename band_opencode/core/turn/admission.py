"""Reasons not to run a request. They are checked when it arrives, and again when one of them may have come up."""

from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import Request
from band_opencode.core.output.text import code, duration
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome
from band_opencode.core.turn import lifecycle

STALE_AFTER_S = 3600
NO_APPROVER = "The room has no approver in it."


def admit(room: Room, request: Request) -> bool:
    """False if the request was refused, with the reason given."""
    if not _is_allowed(room, request):
        turn_away(room, request)
    elif _counted_on_a_failed_mode_change(room, request):
        mode = code(room.choices.mode or "auto")
        text = f"I did not run this: the `/mode` before it failed, so it would have run in {mode} mode."
        room.refuse(request, Problem(f"{text} Send it again."))
    else:
        return True
    return False


def review_open_requests(room: Room) -> None:
    room.state.queue = [request for request in room.state.queue if admit(room, request)]
    if turn := room.state.turn:
        turn.steers = [steer for steer in turn.steers if steer.request.prompt_id or admit(room, steer.request)]
    if turn and not _is_allowed(room, turn.request) and lifecycle.decide(room, turn, Outcome.CANCELLED):
        _tell_not_allowed(room, turn.request)


def mode_change_failed(room: Room, command: Request) -> None:
    """Whatever was sent between the command and its answer was meant for the other mode."""
    room.state.failed_mode_change = (command.made_at, room.band_now)
    review_open_requests(room)


def turn_away(room: Room, request: Request) -> None:
    _tell_not_allowed(room, request)
    room.settle(request)
    reason = NO_APPROVER if room.policy.allowed_senders is None else "The sender is not in `allowed_senders`."
    room.record(request, "refused", "The sender is not an approver." if _may_no_longer_ship(room, request) else reason)


def is_stale(room: Room, request: Request) -> bool:
    """Band keeps a message until someone takes it, so an agent's first start can find one that is months old."""
    return room.time_of(request) < room.agent.first_started_at - STALE_AFTER_S


def refuse_stale(room: Room, request: Request) -> None:
    age, sender = duration(room.now - room.time_of(request)), request.requester
    text = (
        f"I have only just been started, and found messages from @{sender.label} that are up to {age} old. "
        "I have not acted on them. Send again whatever is still wanted."
    )
    room.alert(f"stale:{sender.id}", text, sender)
    reason = f"Not run: it was {age} old when the agent first started."
    room.settle(request, reason)
    room.record(request, "skipped", reason)


def _is_allowed(room: Room, request: Request) -> bool:
    if not request.origin.is_message:
        return True
    return not _may_no_longer_ship(room, request) and (request.only_ships or room.may_prompt(request.requester))


def _may_no_longer_ship(room: Room, request: Request) -> bool:
    return request.ship and not room.is_approver(request.requester)


def _counted_on_a_failed_mode_change(room: Room, request: Request) -> bool:
    if room.state.failed_mode_change is None or not request.origin.is_message:
        return False
    sent_at, answered_at = room.state.failed_mode_change
    return sent_at < request.made_at <= answered_at


def _tell_not_allowed(room: Room, request: Request) -> None:
    sender = request.requester
    room.audit(sender, "prompt", "refused", "allowed_senders")
    who = sender.label if sender.is_agent else "you"  # an agent is not mentioned, or it would answer
    text = f"I don't take requests from {who} here. My owner, @{room.owner.label}, can change `allowed_senders`."
    if room.policy.allowed_senders is None:
        text = f"I don't take requests from {who} in a room with no approver. Add my owner, @{room.owner.label}."
    if _may_no_longer_ship(room, request):
        text = f"Only an approver can ship, and that no longer includes {who}, so I have dropped that request."
    if not (sender.is_agent and room.alert(f"refused:{sender.id}", text, sender)):
        room.notify(text, sender)
