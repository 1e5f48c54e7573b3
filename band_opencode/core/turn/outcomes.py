"""Whether a prompt that ran to its end was a reply, a silence or a failure, by its text and its use of Band's tools."""

from hashlib import sha256

from band_opencode.core import events as ev
from band_opencode.core.model.observations import Observation
from band_opencode.core.model.problems import Problem
from band_opencode.core.output import posts
from band_opencode.core.output.text import is_visible
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Outcome, Turn
from band_opencode.core.turn import lifecycle

MAX_CHILD_ROOMS = 1000
MISSING_REPLY = (
    "The model ended its turn without a reply, and did not call band_no_reply to stay silent. "
    "Send the message again, or rephrase it."
)


def judge(room: Room, turn: Turn, seen: Observation) -> None:
    if seen.error:
        lifecycle.fail(room, turn, seen.error)
    elif turn.has_responded:
        lifecycle.decide(room, turn, Outcome.REPLIED if Action.REPLIED in turn.actions else Outcome.SILENT)
    elif room.policy.fallback_send_agent_text and is_visible(seen.text):
        lifecycle.decide(room, turn, Outcome.REPLIED)
        room.say(seen.text, [turn.request.requester])
    elif Action.ACTED in turn.actions:
        lifecycle.decide(room, turn, Outcome.SILENT)
    else:
        lifecycle.fail(room, turn, Problem(MISSING_REPLY), "band-runtime")
    lifecycle.stopped(turn)


def tool_acted(room: Room, action: ev.ToolAction) -> None:
    state, turn, secrets = room.state, room.state.turn, room.agent.secrets
    if isinstance(action, ev.ToolEffect) and action.created_room_id:
        state.child_rooms = [*state.child_rooms, action.created_room_id][-MAX_CHILD_ROOMS:]
    if turn is None or turn.number != action.turn or turn.outcome:
        return
    match action:
        case ev.ToolEffect():
            turn.actions.add(Action(action.effect))
        case ev.ToolEvent():
            room.post(posts.notes(action.type, secrets.mask(action.text), action.metadata), action.room_id)
        case ev.ToolMessage():
            # A model whose call was interrupted by a restart sends the same message again.
            if turn.first_time(_sent_key(action)):
                room.post(posts.messages(secrets.mask(action.text), action.to, action.attachment_ids), action.room_id)
            turn.actions.add(Action.REPLIED if action.room_id == room.id else Action.ACTED)
        case ev.ToolRefused():
            turn.handled.discard(_sent_key(action.message))
            if not any(key.startswith(f"sent:{room.id}:") for key in turn.handled):
                turn.actions.discard(Action.REPLIED)


def _sent_key(message: ev.ToolMessage) -> str:
    return f"sent:{message.room_id}:{sha256(repr(message).encode()).hexdigest()[:16]}"
