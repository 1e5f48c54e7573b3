"""Takes note of what the model does, once each, and shows the room as much as it wants to see."""

from band_opencode.core import secret_files
from band_opencode.core.model.observations import Activity, FilesChanged, Step, Thought, ToolUse
from band_opencode.core.output import folding, posts
from band_opencode.core.output.text import one_line, shorten
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Delivery, Phase, Turn
from band_opencode.core.turn import accounting

_TALKING_TOOLS = ("band_send_message", "band_send_room_file", "band_send_event", "band_no_reply", "band_wake_me")
_TODO_MARKS = {"completed": "✓", "in_progress": "▸", "cancelled": "✗"}


def record(room: Room, turn: Turn, activity: Activity) -> None:
    if isinstance(activity, Step):
        _count(room, turn, activity)
    elif isinstance(activity, FilesChanged):
        accounting.note_files(room, turn, activity)
    elif isinstance(activity, Thought):
        if room.policy.narration == "verbose" and not turn.outcome and turn.first_time(activity.id):
            _think_aloud(room, turn, activity.text)
    else:
        activity, secret_text = secret_files.screened(activity)
        room.agent.secrets.add_found(secret_files.values_in(secret_text))
        if activity.kind == "command":
            accounting.note_command(room, turn, activity)
        if not activity.by_subagent and not turn.outcome:  # a cancelled turn posts nothing
            _note_tool(room, turn, activity)
            _narrate_tool(room, turn, activity)


def indicator(room: Room) -> tuple[str, str | None] | None:
    """The kind and name that Band's working indicator should show, if any."""
    turn = room.state.turn
    if turn is None or turn.outcome or turn.delivery is Delivery.UNCLAIMED or room.in_flight.is_unreachable:
        return None
    if turn.asks:  # waiting for a person is not working
        return None
    tool = room.in_flight.running_tool if turn.phase is Phase.RUNNING else None
    return ("tool_call", tool) if tool else ("reasoning", None)


def _count(room: Room, turn: Turn, step: Step) -> None:
    if not turn.first_time(step.id):
        return
    turn.usage += step.usage
    turn.last_step_was_final = step.is_final and not step.by_subagent
    if not step.by_subagent and step.usage.tokens:
        room.state.context_tokens = step.usage.tokens
    room.spend(step.usage)


def _note_tool(room: Room, turn: Turn, use: ToolUse) -> None:
    room.in_flight.newest_step_id = max(room.in_flight.newest_step_id, use.step_id)
    is_talk = use.is_ours and use.name in _TALKING_TOOLS
    if not is_talk and use.kind not in ("todo", "invalid"):
        turn.work_step_id = max(turn.work_step_id or "", use.step_id)
    is_chatter = use.kind == "invalid" or (use.is_ours and use.name in room.agent.chat_tools)
    if use.output is not None and not use.failed and not is_chatter:
        turn.actions.add(Action.WORKED)


def _narrate_tool(room: Room, turn: Turn, use: ToolUse) -> None:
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
