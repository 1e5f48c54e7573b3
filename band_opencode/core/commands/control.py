"""Commands that steer the turn, the queue, the grants and the session."""

from collections.abc import Sequence

from band_opencode.core.asks import wording
from band_opencode.core.commands.invocation import Invocation
from band_opencode.core.commands.reports import session_name
from band_opencode.core.output.posts import Settle
from band_opencode.core.output.text import code, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome
from band_opencode.core.turn import outcomes, queue

MAX_QUEUE_LINES = 10


def stop(room: Room, request: Invocation) -> str:
    if not _cancel_turn(room):
        pending_commands = room.state.pending_commands
        return (
            f"No turn is running, and {code(pending_commands[0].body)} cannot be stopped."
            if pending_commands
            else "Nothing is running."
        )
    waiting = len(room.state.queue)
    return f"Stopped. On to the queue: {waiting} waiting." if waiting else "Stopped."


def list_or_clear_queue(room: Room, request: Invocation) -> str:
    waiting = room.state.queue
    if request.argument.lower() not in ("", "clear"):
        return "Use `/queue` to list waiting work, or `/queue clear` to drop it."
    if not waiting:
        return "Nothing is waiting."
    if request.argument:
        room.post(Settle(message.id) for message in waiting)
        room.state.queue = []
        senders = ", ".join(dict.fromkeys("@" + message.sender.label for message in waiting))
        return f"Dropped {len(waiting)} waiting, from {senders}."
    mask = room.agent.secrets.mask
    lines = [f"{n}. @{m.sender.label}: {one_line(mask(m.body))}" for n, m in enumerate(waiting[:MAX_QUEUE_LINES], 1)]
    first = f", of which the first {MAX_QUEUE_LINES}" if len(waiting) > MAX_QUEUE_LINES else ""
    return "\n".join([f"{len(waiting)} waiting{first}:", *lines])


def go_on(room: Room, request: Invocation) -> str:
    if not room.is_looping:
        return "I am not paused."
    queue.lift_pause(room)
    return "Taking agents' messages again."


def grants(room: Room, request: Invocation) -> str:
    state = room.state
    match request.argument.lower().split():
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


def new(room: Room, request: Invocation) -> str:
    stopped = "I stopped the running turn. " if _cancel_turn(room) else ""
    room.archive_session()
    return f"{stopped}The next message starts a fresh session. `/sessions` lists the earlier ones."


def resume(room: Room, request: Invocation) -> str:
    if (index := _index(request.argument, room.state.archive)) is None:
        return "Use `/resume N` with a number from `/sessions`."
    stopped = "I stopped the running turn. " if _cancel_turn(room) else ""
    session = room.state.archive.pop(index)
    room.archive_session()
    room.state.session = session
    return f"{stopped}Back in session {session_name(session)}."


def _cancel_turn(room: Room) -> bool:
    turn = room.state.turn
    return turn is not None and outcomes.decide(room, turn, Outcome.CANCELLED)


def _index(number: str, items: Sequence[object]) -> int | None:
    return {str(index + 1): index for index in range(len(items))}.get(number.removeprefix("#"))
