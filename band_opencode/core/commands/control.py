"""Commands that control the turn, the queue, the grants and the session."""

from collections.abc import Sequence
from dataclasses import replace

from band_opencode.core.asks import wording
from band_opencode.core.forge import outbox
from band_opencode.core.model.chat import Person
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation, Outcome, Steer
from band_opencode.core.turn import admission, lifecycle, models, queue, steering

MAX_QUEUE_LINES = 10
EXCHANGE_LASTS_S = 600


def stop(room: Room, invocation: Invocation) -> str:
    lifecycle.take_up_a_waiting_request(room)
    state, turn = room.state, room.state.turn
    is_late = state.last_turn is not None and room.time_of(invocation.request) < state.last_turn.ended_at
    pauses = _is_about_agents(room, is_late) and room.is_approver(invocation.sender) and not invocation.sender.is_agent
    if pauses:
        queue.pause_agents(room)
    if turn and is_late and not (pauses and turn.request.requester.is_agent):
        text = f"The turn that you meant had already ended. I am now {notices.doing(room, turn)}; `/stop` stops that."
    elif turn and cancel_turn(room, invocation):
        goes_on = f"On to the queue: {len(state.queue)} waiting." if state.queue and not pauses else None
        text = " ".join(filter(None, ["Stopped.", notices.how_far_it_shipped(turn), goes_on]))
    elif state.pending_commands:
        text = f"No turn is running, and {code(str(state.pending_commands[0]))} cannot be stopped."
    else:
        text = "No turn is running." if pauses else "Nothing is running."
    return f"{text} Other agents' messages now wait. Send me a message, or `/continue`, to go on." if pauses else text


def _is_about_agents(room: Room, is_late: bool) -> bool:
    """When agents answer each other, a `/stop` often falls between two turns."""
    turn, last = room.state.turn, room.state.last_turn
    if turn and not is_late:
        return turn.request.requester.is_agent
    return last is not None and last.requester.is_agent and room.now - last.ended_at < EXCHANGE_LASTS_S


def list_or_clear_queue(room: Room, invocation: Invocation) -> str:
    waiting = room.state.queue
    if invocation.argument.lower() not in ("", "clear"):
        return "Use `/queue` to list waiting work, or `/queue clear` to drop it."
    if not waiting:
        return "Nothing is waiting."
    if invocation.argument:
        return _clear_queue(room, invocation)
    mask = room.agent.secrets.mask
    shown = enumerate(waiting[:MAX_QUEUE_LINES], 1)
    lines = [f"{place}. {request.source}: {one_line(mask(request.body))}" for place, request in shown]
    first = f". The first {MAX_QUEUE_LINES}" if len(waiting) > MAX_QUEUE_LINES else ""
    return "\n".join([f"{len(waiting)} waiting{first}:", *lines])


def _clear_queue(room: Room, invocation: Invocation) -> str:
    """What was sent after the command is not what its sender meant."""
    state = room.state
    dropped = [r for r in state.queue if r.made_at <= invocation.request.made_at and not r.is_foreign]
    if not dropped:
        return "Nothing was waiting when you sent that."
    for request in dropped:
        state.queue.remove(request)
        room.settle(request)
        outbox.answer_dropped(room, request)
        room.record(request, "cancelled", f"@{invocation.sender.label} cleared the queue.")
    requesters = {request.requester.id: request.requester for request in dropped}.values()
    for requester in requesters:
        _tell_requester(room, invocation, requester, "dropped your waiting requests")
    return f"Dropped {len(dropped)} waiting, from {', '.join(dict.fromkeys(request.source for request in dropped))}."


def go_on(room: Room, invocation: Invocation) -> str:
    if not room.are_agents_paused:
        return "I am not paused."
    queue.lift_pause(room)
    return "I am answering other agents again."


def grants(room: Room, invocation: Invocation) -> str:
    state = room.state
    match invocation.argument.lower().split():
        case []:
            return _list_approvals(room)
        case ["revoke", "all"]:
            state.grants = []
            return "Revoked every `always` approval in this room."
        case ["revoke", number] if (index := index_of(number, state.grants)) is not None:
            grant = state.grants.pop(index)
            return f"Revoked {one_line(grant.name)} {code(grant.pattern)}."
        case _:
            return "Use `/approvals revoke N` with a number from `/approvals`, or `/approvals revoke all`."


def _list_approvals(room: Room) -> str:
    state = room.state
    asks = state.turn.asks if state.turn else []
    lines = ["Waiting for an answer:", wording.open_asks(asks), ""] if asks else ["No request is open."]
    if not state.grants:
        return "\n".join([*lines, "No `always` approval is in force here."])
    granted = (f"{n}. {one_line(grant.name)} {code(grant.pattern)}" for n, grant in enumerate(state.grants, 1))
    return "\n".join([*lines, "Always allowed here:", *granted, "", "`/approvals revoke N` takes one back."])


def steer(room: Room, invocation: Invocation) -> str | None:
    if not invocation.argument:
        return "Say what I should take into account: `/steer use the other file`."
    turn, request = room.state.turn, replace(invocation.request, text=invocation.argument)
    if not admission.admit(room, request):
        return None
    if turn:
        request = replace(request, task=turn.request.task)
    if turn is None and (waiting := models.waiting_request(room)) and not request.attachments:
        queue.enqueue(room, steering.left_for(room, waiting, request))
    elif turn is None or turn.outcome or turn.is_delivering:
        queue.enqueue(room, request)
    elif turn.request.is_foreign or request.attachments:
        what = "Files cannot join a running turn" if request.attachments else "I cannot steer work begun in OpenCode"
        room.notify(f"{what}, so this waits for a turn of its own.", invocation.sender)
        queue.enqueue(room, request)
    elif len(turn.steers) >= steering.MAX_STEERS:
        return f"This turn has been steered {steering.MAX_STEERS} times, which is the limit. Send it as a message."
    else:
        turn.steers.append(Steer(request))
        when = "once its approval request or question is answered" if turn.asks else "at its next step"
        room.notify(f"The model gets that {when}.", invocation.sender)
        room.call_within(0)
    return None


def cancel_turn(room: Room, invocation: Invocation) -> bool:
    turn = room.state.turn
    if turn is None or not lifecycle.decide(room, turn, Outcome.CANCELLED):
        return False
    _tell_requester(room, invocation, turn.request.requester, f"stopped {notices.named(room, turn.request)}")
    return True


def _tell_requester(room: Room, invocation: Invocation, requester: Person, what_happened: str) -> None:
    """The command's own answer goes only to its sender."""
    if requester.id != invocation.sender.id and not requester.is_agent:
        room.after_the_answer.append((f"{invocation.sender.label} {what_happened}.", requester))


def index_of(number: str, items: Sequence[object]) -> int | None:
    return {str(index + 1): index for index in range(len(items))}.get(number.removeprefix("#"))
