"""What goes out to Band, in the shapes and sizes that Band and its consumers take."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from band_opencode.core.model.observations import ToolUse
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.usage import Usage
from band_opencode.core.output.text import is_visible, shorten, split

MAX_MESSAGE_CHARS = 131_072  # Band takes 524,288 bytes, and a character is at most four
MAX_EVENT_CHARS = 16_384
SESSION_ID_KEY = "opencode_session_id"
SERVER_NAME_KEY = "opencode_mcp_server_name"


@dataclass(frozen=True, slots=True)
class TextFile:
    name: str
    content: str


@dataclass(frozen=True, slots=True)
class Say:
    """A chat message. It wakes whoever it mentions."""

    text: str
    to: tuple[str, ...]
    attachment_ids: tuple[str, ...] = ()
    file: TextFile | None = None  # uploaded, then attached
    kind: Literal["say"] = "say"


@dataclass(frozen=True, slots=True)
class Note:
    """An event. It wakes nobody."""

    type: str
    content: str
    metadata: dict[str, Any] | None = None
    kind: Literal["note"] = "note"


@dataclass(frozen=True, slots=True)
class Settle:
    """Marks a delivery processed, or failed with `error`."""

    message_id: str
    error: str | None = None
    is_claimed: bool = False
    kind: Literal["settle"] = "settle"


Item = Say | Note | Settle


def is_narration(item: Item) -> bool:
    """Narration may lag or, past the outbox's limit, be dropped. Nothing else may."""
    return isinstance(item, Note) and item.type != "error"


def messages(text: str, to: Sequence[str], attachment_ids: Sequence[str] = ()) -> Iterator[Say]:
    for number, piece in enumerate(_pieces(text, MAX_MESSAGE_CHARS)):
        yield Say(piece, tuple(to), () if number else tuple(attachment_ids))


def notes(type: str, text: str, metadata: dict[str, Any] | None = None) -> Iterator[Note]:
    return (Note(type, piece, metadata) for piece in _pieces(text, MAX_EVENT_CHARS))


def _pieces(text: str, limit: int) -> Iterator[str]:
    return filter(is_visible, split(text.replace("\0", "\ufffd"), limit))  # databases refuse NUL in text


def failure(text: str, problem: Problem, provider: str) -> Note:
    text = shorten(text, 4000)
    details = {"provider": provider, "code": problem.code, "message": text, "detail": None}
    return Note("error", text, {"failure": details})


def tool_call(use: ToolUse, arguments: dict[str, Any]) -> Note:
    return Note("tool_call", _fitted({"name": use.name[:200], "tool_call_id": use.call_id[:200]}, "args", arguments))


def tool_result(use: ToolUse, output: str) -> Note:
    fixed = {"name": use.name[:200], "tool_call_id": use.call_id[:200], "is_error": use.failed}
    return Note("tool_result", _fitted(fixed, "output", {"error": output} if use.failed else output))


def usage(total: Usage) -> Note:
    counts = {
        "input_tokens": total.input_tokens,
        "output_tokens": total.output_tokens,
        "cache_read_tokens": total.cache_read_tokens,
        "cache_write_tokens": total.cache_write_tokens,
    }
    return Note("task", f"Token usage: input={total.input_tokens} output={total.output_tokens}", {"band_usage": counts})


def session(verb: str, session_id: str, server_name: str, room_id: str, written_at: str) -> Note:
    """The event that Band's own adapter reads to find a room's session."""
    metadata = {
        SESSION_ID_KEY: session_id,
        SERVER_NAME_KEY: server_name,
        "opencode_room_id": room_id,
        "opencode_created_at": written_at,
    }
    return Note("task", f"OpenCode session {verb}: `{session_id}`", metadata)


def _fitted(fixed: dict[str, Any], key: str, value: Any) -> str:
    """JSON within the event limit. Values are shortened before serialising, so it stays valid."""
    allowance = MAX_EVENT_CHARS
    while allowance >= 16:
        content = json.dumps(fixed | {key: _clipped(value, allowance)}, ensure_ascii=False)
        if len(content) <= MAX_EVENT_CHARS:
            return content
        allowance = allowance * 3 // 4
    return json.dumps(fixed | {key: {"omitted": "too large to show"}}, ensure_ascii=False)


def _clipped(value: Any, allowance: int) -> Any:
    if isinstance(value, str) and len(value) > allowance:
        return f"{value[:allowance]}… [{len(value) - allowance:,} more characters]"
    if isinstance(value, dict):
        return {key: _clipped(item, allowance) for key, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item, allowance) for item in value[:allowance]]
    return value
