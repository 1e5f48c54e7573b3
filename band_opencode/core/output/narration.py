"""Shows the room as much of the model's work as it wants to see, each thing once."""

from band_opencode.core.model.observations import Thought, ToolUse
from band_opencode.core.output import folding, posts
from band_opencode.core.output.text import one_line, shorten
from band_opencode.core.room import Room
from band_opencode.core.state import ClaimState, Phase, Turn

_TODO_MARKS = {"completed": "✓", "in_progress": "▸", "cancelled": "✗"}


def thought(room: Room, turn: Turn, thinking: Thought) -> None:
    if room.policy.narration == "verbose" and turn.first_time(thinking.id):
        _think_aloud(room, turn, thinking.text)


def indicator(room: Room) -> tuple[str, str | None] | None:
    """The kind and name that Band's working indicator should show, if any."""
    turn = room.state.turn
    if turn is None or turn.outcome or turn.claim is ClaimState.UNCLAIMED or room.in_flight.is_unreachable:
        return None
    if turn.asks:  # waiting for a person is not working
        return None
    tool = room.in_flight.running_tool if turn.phase is Phase.RUNNING else None
    return ("tool_call", tool) if tool else ("reasoning", None)


def tool_use(room: Room, turn: Turn, use: ToolUse) -> None:
    secrets, is_shown = room.agent.secrets, room.policy.narration != "quiet"
    if turn.first_time(use.id):
        room.in_flight.running_tool = use.name
        if is_shown and folding.may_show(room, turn, rows=2):  # its result is then shown too
            room.post([posts.tool_call(use, secrets.mask_within(dict(use.arguments)))])
        elif is_shown:
            turn.handled.add(use.id + ":folded")
            calls, name = folding.folded(room, turn).calls, secrets.mask(use.name)
            calls[name] = calls.get(name, 0) + 1
    if use.output is None or not turn.first_time(use.id + ":result"):
        return
    room.in_flight.running_tool = None
    if use.id + ":folded" in turn.handled:
        if use.failed:
            folding.folded(room, turn).failures += 1
    elif is_shown:
        room.post([posts.tool_result(use, secrets.mask(use.output))])
    if use.kind == "todo" and not use.failed and room.policy.narration == "verbose":
        todos = use.arguments.get("todos", [])
        lines = (
            f"{_TODO_MARKS.get(todo.get('status'), '·')} {one_line(todo.get('content', ''), 200)}" for todo in todos
        )
        _think_aloud(room, turn, "\n".join(["To do:", *lines]))


def _think_aloud(room: Room, turn: Turn, text: str) -> None:
    if folding.may_show(room, turn, rows=1):
        room.post(posts.notes("thought", shorten(room.agent.secrets.mask(text), posts.MAX_EVENT_CHARS)))
    else:
        folding.folded(room, turn).thoughts += 1
