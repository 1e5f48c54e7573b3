"""Format 2: requests in place of Band messages, named states in place of flags, tagged unions and parsed commands.

It also adds the history, and the ids of what `send` and webhooks have submitted.
"""

import json
import re
import sqlite3
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

Json = dict[str, Any]

_NEW_TABLES = """
    CREATE TABLE submissions (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
    CREATE TABLE history (
        position INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        room_id TEXT NOT NULL,
        ended_at REAL NOT NULL,
        room_title TEXT NOT NULL,
        outcome TEXT NOT NULL,
        duration_s REAL NOT NULL,
        input_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL,
        cache_read_tokens INTEGER NOT NULL,
        cache_write_tokens INTEGER NOT NULL,
        cost_usd REAL NOT NULL,
        entry TEXT NOT NULL
    );
    CREATE INDEX history_by_id ON history (id);
    CREATE INDEX history_by_room ON history (room_id);
    CREATE INDEX history_by_time ON history (ended_at)
"""
_TOPICS = {
    "bash": "command",
    "edit": "edit",
    "read": "read",
    "external_directory": "outside",
    "task": "unchecked_subagent",
    "doom_loop": "repetition",
}
_IN_A_WORKTREE = re.compile(r"(?P<path>.*/worktree/\w+/(?P<name>[a-z0-9]+-[0-9a-f]{8}-[0-9a-f-]{36}[^/]*))(?:/.*)?")
_COMMAND = re.compile(r"(?:\s*@\[\[[^\]]*\]\])*[\s,:`]*/([a-z]+)(?:[.!?]+|\s+(.*))?", re.IGNORECASE | re.DOTALL)


def migrate(db: sqlite3.Connection) -> None:
    db.execute("ALTER TABLE queue RENAME COLUMN message TO request")
    for statement in _NEW_TABLES.split(";"):
        db.execute(statement)
    rewrite(db, "queue", "request", _request)
    rewrite(db, "rooms", "state", _room)


def rewrite(db: sqlite3.Connection, table: str, column: str, convert: Callable[[Json], Json]) -> None:
    for row_id, document in db.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
        converted = json.dumps(convert(json.loads(document)), ensure_ascii=False)
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (converted, row_id))


def _request(message: Json) -> Json:
    message["requester"] = message.pop("sender")
    message["made_at"] = message.pop("sent_at")
    return message | {"origin": {"kind": "band_message"}}


def _room(room: Json) -> Json:
    room["pending_commands"] = [_invocation(message) for message in room.pop("errands")]
    room["held_request_id"] = room.pop("held_message_id")
    room["worktree"] = _worktree(room)
    room["worktrees_made"] = int(room["worktree"] is not None)
    for grant in room["grants"]:
        grant["topic"] = _TOPICS.get(grant["name"], "other")
    room["turn"] = room["turn"] and _turn(room["turn"])
    return room


def _worktree(room: Json) -> Json | None:
    """Format 1 found a room's worktree by its name, and knew its path only as a session's directory."""
    for session in filter(None, [room["session"], *room["archive"]]):
        if found := _IN_A_WORKTREE.fullmatch(session["directory"]):
            branch = f"opencode/{found['name']}"
            return {"path": found["path"], "branch": branch, "directory": session["directory"], "is_ready": True}
    return None


def _invocation(message: Json) -> Json:
    command = _COMMAND.fullmatch(message["text"].rstrip().rstrip("` \n"))
    if command is None:
        raise ValueError("a pending command is no command")
    return {"request": _request(message), "name": command[1].lower(), "argument": (command[2] or "").strip()}


def _turn(turn: Json) -> Json:
    turn["request"] = _request(turn.pop("message"))
    turn["last_step_was_final"] = turn.pop("is_wrapping_up")

    reasons = [
        "after_interruption" if reason == "after_cut" else reason for reason in turn.pop("reasons") or ["request"]
    ]
    prompts = [{"reason": reason, "id": id} for reason, id in zip_longest(reasons, turn.pop("prompt_ids"))]
    prompts[-1] |= {"resends": turn.pop("resends"), "without_media": turn.pop("without_media")}
    turn["prompts"] = prompts
    if turn["phase"] == "preparing" and prompts[-1]["id"]:
        turn["phase"] = "resending"

    is_claimed, is_settled = turn.pop("is_claimed"), turn.pop("is_settled")
    turn["delivery"] = "settled" if is_settled else "claimed" if is_claimed else "unclaimed"

    actions = {action: turn.pop(f"has_{action}") for action in ("replied", "acted", "worked")}
    actions["declined"] = turn.pop("has_spoken") and (not actions["replied"] or "declined" in turn["handled"])
    turn["actions"] = [action for action, was_done in actions.items() if was_done]

    turn["reply_step_id"] = "" if actions["replied"] else None  # it sorts before any step still to come

    for entry in turn["asks"]:
        _tag_ask(entry["ask"])
    for answer in turn["answers"].values():
        answer["kind"] = "permission" if "decision" in answer else "question"
    return turn


def _tag_ask(ask: Json) -> None:
    ask["kind"] = "question" if "queries" in ask else "permission"
    if ask["kind"] == "permission":
        ask["auto_rule"] = ask.pop("standing")
        ask["topic"] = _TOPICS.get(ask["name"], "other")
