"""Takes note of what a turn does, for its outcome and its entry in the history, whatever the room is shown."""

from dataclasses import replace

from band_opencode.core import secret_files
from band_opencode.core.asks.types import Permission
from band_opencode.core.forge import outbox
from band_opencode.core.model.chat import Person
from band_opencode.core.model.history import Account, DecidedAsk
from band_opencode.core.model.observations import Activity, FilesChanged, Step, Thought, ToolUse
from band_opencode.core.model.requests import MAX_REQUEST_CHARS, FromSend
from band_opencode.core.model.shipping import PullRecord, ShipRecord, ShipResult
from band_opencode.core.output import narration
from band_opencode.core.output.text import shorten
from band_opencode.core.room import Room
from band_opencode.core.state import Action, Turn

MAX_ITEMS = 1_000  # commands, files, asks and refused hosts, each
MAX_ITEM_CHARS = 2_000

_TALKING_TOOLS = (
    "band_send_message",
    "band_send_room_file",
    "band_send_event",
    "band_no_reply",
    "band_wake_me",
    "band_describe_change",
)


def record(room: Room, turn: Turn, activity: Activity) -> None:
    """The same activity may come several times. A turn that has its outcome posts nothing more."""
    if isinstance(activity, Step):
        _count(room, turn, activity)
    elif isinstance(activity, FilesChanged):
        _note_files(room, turn, activity)
    elif isinstance(activity, Thought):
        if not turn.outcome:
            narration.thought(room, turn, activity)
    else:
        activity, secret_text = secret_files.screened(activity)
        room.agent.secrets.add_found(secret_files.values_in(secret_text))
        if activity.kind == "command":
            _note_command(room, turn, activity)
        if not activity.by_subagent and not turn.outcome:
            _note_tool(room, turn, activity)
            narration.tool_use(room, turn, activity)


def _count(room: Room, turn: Turn, step: Step) -> None:
    if not turn.first_time(step.id):
        return
    turn.usage += step.usage
    turn.last_step_was_final = step.is_final and not step.by_subagent
    if not step.by_subagent and step.usage.tokens:
        room.state.task.context_tokens = step.usage.tokens
    room.spend(step.usage)


def _note_tool(room: Room, turn: Turn, use: ToolUse) -> None:
    room.in_flight.newest_step_id = max(room.in_flight.newest_step_id, use.step_id)
    is_talk = use.is_ours and use.name in _TALKING_TOOLS
    if not is_talk and use.kind not in ("todo", "invalid"):
        turn.work_step_id = max(turn.work_step_id or "", use.step_id)
    is_chatter = use.kind == "invalid" or (use.is_ours and use.name in room.agent.chat_tools)
    if use.output is not None and not use.failed and not is_chatter:
        turn.actions.add(Action.WORKED)


def _note_command(room: Room, turn: Turn, use: ToolUse) -> None:
    """It is written down when it starts, since a kill may hide its end, and struck out if it is not allowed to run."""
    commands = turn.account.commands
    if turn.first_time(f"{use.id}:command") and _may_add_one(turn.account, len(commands)):
        commands[use.id] = _fitted(room, use.command)
    if use.output is None or not turn.first_time(f"{use.id}:command ended"):
        return
    if use.was_declined:
        commands.pop(use.id, None)
    elif use.id in commands or turn.account.is_incomplete:
        room.audit(None, f"command: {use.command}", "ran", room.policy.approval_mode)


def _note_files(room: Room, turn: Turn, changed: FilesChanged) -> None:
    files = turn.account.files
    for path in changed.paths:
        if _may_add_one(turn.account, len(files)) and (path := _fitted(room, path)) not in files:
            files.append(path)


def note_ask(room: Room, turn: Turn, what: str, decision: str, rule: str, by: Person | None) -> None:
    if _may_add_one(turn.account, len(turn.account.asks)):
        turn.account.asks.append(DecidedAsk(_fitted(room, what), decision, f"@{by.label}" if by else rule))


def note_refused_host(room: Room, turn: Turn, host: str) -> bool:
    """False if it is not news, or one too many."""
    hosts, host = turn.account.refused_hosts, _fitted(room, host)
    if host in hosts or not _may_add_one(turn.account, len(hosts)):
        return False
    hosts.append(host)
    return True


def note_abandoned_asks(room: Room, turn: Turn) -> None:
    """The turn is ending with asks open, so the commands behind them never ran."""
    for entry in turn.asks:
        ask = entry.ask
        note_ask(room, turn, ask.title, "unanswered", "the turn's end", None)
        if isinstance(ask, Permission):
            commands = turn.account.commands
            waiting = [call_id for call_id, text in commands.items() if text == _fitted(room, ask.detail)]
            if waiting:
                del commands[waiting[-1]]


def note_reply(room: Room, turn: Turn, text: str) -> None:
    earlier = turn.account.answer if turn.request.shipping.setbacks else ""  # the word on a repair only adds to it
    turn.account.answer = _fitted(room, f"{earlier}\n\n{text}".strip())
    if isinstance(turn.request.origin, FromSend) or turn.request.forge_event == "feedback":
        _add_to_the_reply(room, turn, text)


def note_shipping(room: Room, turn: Turn, result: ShipResult) -> None:
    task, shipment = room.state.task, turn.shipment
    worktree, pull = task.worktree, task.pull_request
    link = (pull and pull.url) or (worktree and worktree.ship_link) or (shipment and shipment.link) or None
    state: PullRecord | None = None
    if pull:
        state = pull.state
    elif outbox.is_waiting(room, task):
        state = "waiting"
    turn.account.shipped = ShipRecord(result, turn.account.check, worktree.branch if worktree else None, link, state)


def note_for_send(room: Room, turn: Turn, text: str) -> None:
    if isinstance(turn.request.origin, FromSend):
        _add_to_the_reply(room, turn, text)


def _add_to_the_reply(room: Room, turn: Turn, text: str) -> None:
    replies = filter(None, [turn.account.reply, room.agent.secrets.mask(text)])
    turn.account.reply = shorten("\n\n".join(replies), MAX_REQUEST_CHARS)


def so_far(room: Room, turn: Turn) -> Account:
    account = turn.account
    duration_s = account.duration_s + room.now - turn.started_at
    return replace(account, duration_s=duration_s, usage=account.usage + turn.usage, has_replied=turn.has_replied)


def _may_add_one(account: Account, count: int) -> bool:
    """If not, the account is marked as incomplete."""
    account.is_incomplete |= count >= MAX_ITEMS
    return count < MAX_ITEMS


def _fitted(room: Room, text: str) -> str:
    return shorten(room.agent.secrets.mask(text), MAX_ITEM_CHARS)
