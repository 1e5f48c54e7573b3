"""A turn's one outcome: deciding it, telling the room, and settling the delivery."""

from hashlib import sha256

from band_opencode.core import events as ev
from band_opencode.core.effects import TurnEnded
from band_opencode.core.model.observations import Observation
from band_opencode.core.model.problems import Problem
from band_opencode.core.output import posts
from band_opencode.core.output.text import is_visible
from band_opencode.core.room import Room
from band_opencode.core.state import Outcome, Phase, Turn
from band_opencode.core.turn import queue

MAX_CHILD_ROOMS = 1000
MISSING_REPLY = (
    "The model ended its turn without a reply, and did not call band_no_reply to stay silent. "
    "Send the message again, or rephrase it."
)


def decide(room: Room, turn: Turn, outcome: Outcome) -> bool:
    """Fix the turn's outcome, and have OpenCode stop. False if it already had one."""
    if turn.outcome:
        return False
    turn.outcome = outcome
    turn.phase = Phase.STOPPING if turn.may_be_running else Phase.OVER
    if turn.asks:
        room.state.last_ask_closed_at = room.now
    turn.asks, turn.answers = [], {}
    room.in_flight.doubt = None
    room.call_within(0)
    return True


def fail(room: Room, turn: Turn, problem: Problem, provider: str = "opencode") -> None:
    if decide(room, turn, Outcome.FAILED):
        turn.error = room.report(problem, provider)


def hold(room: Room) -> None:
    """Band has stopped the room: abandon the turn, and keep its message for `play`."""
    room.state.is_stopped = True
    turn = room.state.turn
    if turn and decide(room, turn, Outcome.REPLIED if turn.has_replied else Outcome.HELD) and len(turn.reasons) > 1:
        room.state.held_message_id = turn.message.id


def judge(room: Room, turn: Turn, seen: Observation) -> None:
    """The prompt has ended by itself."""
    if seen.error:
        fail(room, turn, seen.error)
    elif turn.has_spoken:
        decide(room, turn, Outcome.REPLIED if turn.has_replied else Outcome.SILENT)
    elif room.policy.fallback_send_agent_text and is_visible(seen.text):
        decide(room, turn, Outcome.REPLIED)
        room.say(seen.text, [turn.message.sender])
    elif turn.has_acted:
        decide(room, turn, Outcome.SILENT)
    else:
        fail(room, turn, Problem(MISSING_REPLY), "band-runtime")
    turn.phase = Phase.OVER


def settle(room: Room, turn: Turn) -> None:
    if not turn.is_settled:
        room.post([posts.Settle(turn.message.id, turn.error, turn.is_claimed)])
        turn.is_settled = turn.is_claimed = True


def close_if_done(room: Room, turn: Turn) -> None:
    if turn.outcome is None or room.in_flight.is_claiming:  # a claim landing after the settlement would undo it
        return
    if turn.outcome is not Outcome.HELD:
        settle(room, turn)
    if turn.phase is not Phase.OVER:
        return
    state = room.state
    if turn.usage.tokens and room.policy.narration != "quiet":
        room.post([posts.usage(turn.usage)])
    if turn.outcome is Outcome.HELD:
        queue.put_in_order(room, turn.message)
    elif turn.message.sender.is_agent and not turn.has_worked:
        state.agent_streak += 1
    else:
        queue.lift_pause(room)
    room.effects.append(TurnEnded(turn.message.id, turn.outcome, room.now - turn.started_at, turn.error))
    drop_turn(room)


def drop_turn(room: Room) -> None:
    in_flight = room.in_flight
    room.state.turn = in_flight.prepared = in_flight.doubt = in_flight.running_tool = None
    in_flight.failed_calls = in_flight.ignored_aborts = 0


def tool_acted(room: Room, action: ev.ToolAction) -> None:
    state, turn, secrets = room.state, room.state.turn, room.agent.secrets
    if isinstance(action, ev.ToolEffect) and action.created_room_id:
        state.child_rooms = [*state.child_rooms, action.created_room_id][-MAX_CHILD_ROOMS:]
    if turn is None or turn.number != action.turn or turn.outcome:
        return
    match action:
        case ev.ToolEffect(effect="declined"):
            turn.has_spoken = True
            turn.handled.add("declined")
        case ev.ToolEffect():
            turn.has_acted = True
        case ev.ToolEvent():
            room.post(posts.notes(action.type, secrets.mask(action.text), action.metadata), action.room_id)
        case ev.ToolMessage():
            # A model whose call was cut off by a restart sends the same message again.
            if turn.first_time(_sent_key(action)):
                room.post(posts.messages(secrets.mask(action.text), action.to, action.attachment_ids), action.room_id)
            if action.room_id == room.id:
                turn.has_spoken = turn.has_replied = True
            else:
                turn.has_acted = True
        case ev.ToolRefused():
            turn.handled.discard(_sent_key(action.message))
            turn.has_replied = any(key.startswith(f"sent:{room.id}:") for key in turn.handled)
            turn.has_spoken = turn.has_replied or "declined" in turn.handled


def _sent_key(message: ev.ToolMessage) -> str:
    return f"sent:{message.room_id}:{sha256(repr(message).encode()).hexdigest()[:16]}"
