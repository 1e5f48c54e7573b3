"""Gathers what a turn does for its entry in the history, whatever the room's approval mode and narration."""

from dataclasses import replace

from band_opencode.core.asks.types import Permission
from band_opencode.core.model.chat import Person
from band_opencode.core.model.history import Account, DecidedAsk
from band_opencode.core.model.observations import FilesChanged, ToolUse
from band_opencode.core.model.requests import MAX_REQUEST_CHARS, FromSend
from band_opencode.core.output.text import shorten
from band_opencode.core.room import Room
from band_opencode.core.state import Turn

MAX_ITEMS = 1_000  # commands, files and asks, each
MAX_ITEM_CHARS = 2_000


def note_command(room: Room, turn: Turn, use: ToolUse) -> None:
    """It is written down when it starts, since a kill may hide its end, and struck out if it is not allowed to run."""
    commands = turn.account.commands
    if turn.first_time(f"{use.id}:command") and _has_room(turn.account, len(commands)):
        commands[use.id] = _fitted(room, use.command)
    if use.output is None or not turn.first_time(f"{use.id}:command ended"):
        return
    if use.was_declined:
        commands.pop(use.id, None)
    elif use.id in commands or turn.account.is_incomplete:
        room.audit(None, f"command: {use.command}", "ran", room.policy.approval_mode)


def note_files(room: Room, turn: Turn, changed: FilesChanged) -> None:
    files = turn.account.files
    for path in changed.paths:
        if _has_room(turn.account, len(files)) and (path := _fitted(room, path)) not in files:
            files.append(path)


def note_ask(room: Room, turn: Turn, what: str, decision: str, rule: str, by: Person | None) -> None:
    if _has_room(turn.account, len(turn.account.asks)):
        turn.account.asks.append(DecidedAsk(_fitted(room, what), decision, f"@{by.label}" if by else rule))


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
    if isinstance(turn.request.origin, FromSend):
        replies = filter(None, [turn.account.reply, room.agent.secrets.mask(text)])
        turn.account.reply = shorten("\n\n".join(replies), MAX_REQUEST_CHARS)


def so_far(room: Room, turn: Turn) -> Account:
    account = turn.account
    return replace(
        account, duration_s=account.duration_s + room.now - turn.started_at, usage=account.usage + turn.usage
    )


def _has_room(account: Account, count: int) -> bool:
    account.is_incomplete |= count >= MAX_ITEMS
    return count < MAX_ITEMS


def _fitted(room: Room, text: str) -> str:
    return shorten(room.agent.secrets.mask(text), MAX_ITEM_CHARS)
