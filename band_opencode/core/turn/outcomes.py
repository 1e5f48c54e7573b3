"""Whether a prompt that ran to its end was a reply, a silence or a failure, by its text and its use of Band's tools."""

import re
from hashlib import sha256

from band_opencode.core import events as ev
from band_opencode.core.model.observations import Observation
from band_opencode.core.model.problems import Problem
from band_opencode.core.output import folding, posts
from band_opencode.core.output.text import is_visible, with_fence_closed
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Outcome, Turn
from band_opencode.core.turn import accounting, lifecycle

MAX_CHILD_ROOMS = 1000
MISSING_REPLY = (
    "The model ended its turn without a reply, and did not call `band_no_reply` to say that none is needed. "
    "Send the message again, or rephrase it."
)
NO_ROOM_FOR_AN_ANSWER = "The model reached its output limit before it began its answer. Ask for less at a time."
CUT_OFF_WORK = "The model reached its output limit, so its work may be unfinished, and I pushed nothing."
TRUNCATED = "_(Cut off at the model's output limit. Ask me to go on.)_"
WAY_OUT = (
    "If every message gets this, the cause is in the session's history: `/undo` takes back the turns that failed. "
    "If that is not enough, `/compact` may clear it, and `/new` starts afresh."
)
_REFUSED_AS_INVALID = ("400", "413", "422")
_THINKING = re.compile(r"\A(?:\s*<(think|thinking)>.*?(?:</\1>\s*|\Z))+", re.DOTALL | re.IGNORECASE)


def judge(room: Room, turn: Turn, seen: Observation) -> None:
    text = _answer_in(seen)
    if seen.error and seen.error.code in _REFUSED_AS_INVALID:
        _fail_with_a_way_out(room, turn, seen.error)
    elif seen.error:
        lifecycle.fail(room, turn, seen.error)
    elif seen.is_truncated and turn.request.ship:
        lifecycle.fail(room, turn, Problem(CUT_OFF_WORK), "band-runtime")
    elif text and room.policy.fallback_send_agent_text and not turn.has_given_its_answer:
        turn.actions.add(Action.REPLIED)
        folding.summarise(room, turn)
        steerers = (steer.request.requester for steer in turn.steers if steer.has_joined)
        room.say(text, [room.addressee(turn.request), *steerers])
        accounting.note_reply(room, turn, text)
        lifecycle.answered(room, turn, Outcome.REPLIED)
    elif turn.has_replied:
        lifecycle.answered(room, turn, Outcome.REPLIED)
    elif turn.actions & {Action.DECLINED, Action.ACTED} or turn.request.is_foreign:
        lifecycle.answered(room, turn, Outcome.SILENT)
    else:
        lifecycle.fail(
            room, turn, Problem(NO_ROOM_FOR_AN_ANSWER if seen.is_truncated else MISSING_REPLY), "band-runtime"
        )
    if not seen.error:
        room.state.task.first_refused_prompt_id = None
    lifecycle.stopped(turn)


def _answer_in(seen: Observation) -> str:
    text = _THINKING.sub("", seen.text)
    if not is_visible(text):
        return ""
    return f"{with_fence_closed(text)}\n\n{TRUNCATED}" if seen.is_truncated else text


def _fail_with_a_way_out(room: Room, turn: Turn, error: Problem) -> None:
    """Something in a session's history can make the provider refuse every prompt after it."""
    task = room.state.task
    task.last_prompt_id = task.first_refused_prompt_id = task.first_refused_prompt_id or task.last_prompt_id
    lifecycle.fail(room, turn, Problem(f"{error} {WAY_OUT}", error.code))


def tool_acted(room: Room, action: ev.ToolAction) -> None:
    state, turn, secrets = room.state, room.state.undecided_turn(action.turn), room.agent.secrets
    if isinstance(action, ev.ToolEffect) and action.created_room_id:
        state.child_rooms = [*state.child_rooms, action.created_room_id][-MAX_CHILD_ROOMS:]
    if turn is None or turn.is_delivering:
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
                if action.room_id == room.id:
                    accounting.note_reply(room, turn, action.text)
            turn.actions.add(Action.REPLIED if action.room_id == room.id else Action.ACTED)
            if action.room_id == room.id and turn.request.requester.id in action.to:
                turn.reply_step_id = room.in_flight.newest_step_id
        case ev.ToolRefused():
            turn.handled.discard(_sent_key(action.message))
            if turn.request.requester.id in action.message.to:
                turn.reply_step_id = None
            if not any(key.startswith(f"sent:{room.id}:") for key in turn.handled):
                turn.actions.discard(Action.REPLIED)


def _sent_key(message: ev.ToolMessage) -> str:
    return f"sent:{message.room_id}:{sha256(repr(message).encode()).hexdigest()[:16]}"
