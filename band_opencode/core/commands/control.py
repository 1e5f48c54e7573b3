"""Commands that control the turn, the queue, the grants and the session."""

from collections.abc import Sequence

from band_opencode.core.asks import wording
from band_opencode.core.commands.reports import session_name
from band_opencode.core.output.text import code, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation, Outcome
from band_opencode.core.turn import lifecycle, queue

MAX_QUEUE_LINES = 10


def stop(room: Room, invocation: Invocation) -> str:
    if not _cancel_turn(room):
        if pending := room.state.pending_commands:
            return f"No turn is running, and {code(str(pending[0]))} cannot be stopped."
        return "Nothing is running."
    waiting = len(room.state.queue)
    return f"Stopped. On to the queue: {waiting} waiting." if waiting else "Stopped."


def list_or_clear_queue(room: Room, invocation: Invocation) -> str:
    waiting = room.state.queue
    if invocation.argument.lower() not in ("", "clear"):
        return "Use `/queue` to list waiting work, or `/queue clear` to drop it."
    if not waiting:
        return "Nothing is waiting."
    if invocation.argument:
        for request in waiting:
            room.settle(request)
        room.state.queue = []
        senders = ", ".join(dict.fromkeys("@" + request.requester.label for request in waiting))
        return f"Dropped {len(waiting)} waiting, from {senders}."
    mask = room.agent.secrets.mask
    shown = enumerate(waiting[:MAX_QUEUE_LINES], 1)
    lines = [f"{place}. @{request.requester.label}: {one_line(mask(request.body))}" for place, request in shown]
    first = f", of which the first {MAX_QUEUE_LINES}" if len(waiting) > MAX_QUEUE_LINES else ""
    return "\n".join([f"{len(waiting)} waiting{first}:", *lines])


def go_on(room: Room, invocation: Invocation) -> str:
    if not room.is_looping:
        return "I am not paused."
    queue.lift_pause(room)
    return "Taking agents' messages again."


def grants(room: Room, invocation: Invocation) -> str:
    state = room.state
    match invocation.argument.lower().split():
        case []:
            return _list_approvals(room)
        case ["revoke", "all"]:
            state.grants = []
            return "Revoked every grant in this room."
        case ["revoke", number] if (index := _index(number, state.grants)) is not None:
            grant = state.grants.pop(index)
            return f"Revoked {one_line(grant.name)} {code(grant.pattern)}."
        case _:
            return "Use `/approvals revoke N` with a number from `/approvals`, or `/approvals revoke all`."


def _list_approvals(room: Room) -> str:
    state = room.state
    asks = state.turn.asks if state.turn else []
    lines = ["Waiting for an answer:", wording.open_asks(asks), ""] if asks else ["No request is open."]
    if not state.grants:
        return "\n".join([*lines, "Nothing is always allowed here."])
    granted = (f"{n}. {one_line(grant.name)} {code(grant.pattern)}" for n, grant in enumerate(state.grants, 1))
    return "\n".join([*lines, "Always allowed here:", *granted, "", "`/approvals revoke N` takes one back."])


def new(room: Room, invocation: Invocation) -> str:
    stopped = "I stopped the running turn. " if _cancel_turn(room) else ""
    room.archive_session()
    return f"{stopped}The next message starts a fresh session. `/sessions` lists the earlier ones."


def resume(room: Room, invocation: Invocation) -> str:
    if (index := _index(invocation.argument, room.state.archive)) is None:
        return "Use `/resume N` with a number from `/sessions`."
    stopped = "I stopped the running turn. " if _cancel_turn(room) else ""
    session = room.state.archive.pop(index)
    room.archive_session()
    room.state.session = session
    return f"{stopped}Back in session {session_name(session)}."


def _cancel_turn(room: Room) -> bool:
    turn = room.state.turn
    return turn is not None and lifecycle.decide(room, turn, Outcome.CANCELLED)


def _index(number: str, items: Sequence[object]) -> int | None:
    return {str(index + 1): index for index in range(len(items))}.get(number.removeprefix("#"))
