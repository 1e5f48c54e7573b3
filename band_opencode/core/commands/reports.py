"""Commands that only look."""

from datetime import datetime
from zoneinfo import ZoneInfo

from band_opencode.core.asks import wording
from band_opencode.core.commands.choosing import describe
from band_opencode.core.jobs import ReadCheckedOut, Steps
from band_opencode.core.model.choices import SETTINGS
from band_opencode.core.model.history import HistoryEntry
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.requests import BandMessage
from band_opencode.core.model.usage import dollars
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, counted, duration, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation
from band_opencode.core.turn import queue

HISTORY_LINES = 15
STATUS_WAITS_S = 3
UNCHECKED = "(I cannot ask git just now if it is checked out)"
_WHY_NOT_WORKING = {
    None: "I am idle.",
    "paused": "I am paused for other agents: their messages wait until a person gives me a task or uses `/continue`.",
    "stopped": "I am stopped by Band's stop button.",
    "full": "This room has reached Band's limit of messages, so my work here waits.",
    "removed": "I have been removed from this room.",
}


def status(room: Room, invocation: Invocation) -> str | Steps:
    """People ask for it when something is wrong, so it never waits long for git."""
    if (worktree := room.worktree) is None:
        return _status(room, invocation, None)
    if would_wait(room, invocation):
        return _status(room, invocation, f"{code(worktree.branch)} {UNCHECKED}")
    return _status_with_the_real_branch(room, invocation, worktree)


def would_wait(room: Room, invocation: Invocation) -> bool:
    """Whether a new command that needs OpenCode would have to wait for its turn."""
    state, turn = room.state, room.state.turn
    is_held_up = (
        state.pending_commands or room.in_flight.is_unreachable or (turn and (turn.outcome or turn.is_delivering))
    )
    return bool(is_held_up) and invocation not in state.pending_commands


def _status_with_the_real_branch(room: Room, invocation: Invocation, worktree: Worktree) -> Steps:
    own = code(worktree.branch)
    try:
        real: str | None = yield ReadCheckedOut(None, room.policy, worktree, STATUS_WAITS_S)
    except Problem:
        return _status(room, invocation, f"{own} {UNCHECKED}")
    other = f"{code(real) if real else 'none'}, though this task's own is {own}"
    return _status(room, invocation, own if real == worktree.branch else other)


def _status(room: Room, invocation: Invocation, branch: str | None) -> str:
    state, task, turn = room.state, room.state.task, room.state.turn
    share = f" ({task.context_tokens / task.context_limit:.0%})" if task.context_limit else ""
    lines = [
        f"Session: {code(task.session.id) if task.session else 'none yet'}",
        f"Directory: {code((task.session and task.session.directory) or room.policy.directory, 300)}",
        *([f"Project: {code(task.project)}"] if task.project else []),
        *([f"Branch: {branch}"] if branch else []),
        *(describe(room, setting) for setting in SETTINGS),
        f"Approvals: {room.policy.approval_mode}",
        f"Approvers: {notices.approvers(room)}",
        f"Queue: {len(state.queue) or 'empty'}",
        f"Context: {task.context_tokens:,} tokens{share}" if task.context_tokens else "Context: not measured yet",
        f"Cost: {dollars(state.usage.cost_usd)} in this room",
    ]
    asks = ["", "Waiting for an answer:", wording.open_asks(turn.asks)] if turn and turn.asks else []
    return "\n".join([_headline(room, invocation), *(f"- {line}" for line in lines), *asks])


def _headline(room: Room, invocation: Invocation) -> str:
    state = room.state
    if state.turn:
        cause = (
            "Other rooms have all of OpenCode's processes"
            if room.in_flight.waits_for_a_process
            else "OpenCode is not reachable"
        )
        return f"I am {notices.doing(room, state.turn)}." + (f" {cause}." if room.in_flight.is_unreachable else "")
    if state.pending_commands and state.pending_commands[0] != invocation:
        return f"I am {notices.commanding(room)}."
    obstacle = queue.obstacle(room)
    if obstacle == "over budget":
        return f"I am over budget. {notices.budget_spent(room)}"
    if obstacle == "waiting for the model":
        return notices.waiting_for_the_model(room)
    return _WHY_NOT_WORKING[obstacle]


def usage(room: Room, invocation: Invocation) -> str:
    budget = room.daily_budget_usd
    of_budget = f" of {dollars(budget)}" if budget is not None else ""
    return (
        f"- This room: {room.state.usage}\n- Today (UTC), all my rooms: {room.agent.ledger.today(room.now)}{of_budget}"
    )


def history(room: Room, invocation: Invocation) -> str:
    if not (entries := room.looked_up.history):
        return "Nothing has finished in this room yet."
    failures_first = sorted(entries, key=lambda entry: entry.outcome != "failed")
    lines = [f"- {_history_line(room, entry)}" for entry in failures_first]
    return "\n".join([f"What failed and then the rest, newest first, in {room.timezone} time:", *lines])


def _history_line(room: Room, entry: HistoryEntry) -> str:
    when = datetime.fromtimestamp(entry.ended_at, ZoneInfo(room.timezone))
    source = entry.who if entry.origin == BandMessage.label else entry.origin
    facts = [duration(entry.duration_s), dollars(entry.usage.cost_usd)] if entry.duration_s else []
    facts += [
        counted(len(items), noun) for noun, items in (("command", entry.commands), ("file", entry.files)) if items
    ]
    line = f'{when:%b %d %H:%M}, {source}: "{one_line(entry.request)}" **{entry.outcome}**'
    parts = [line, f"({', '.join(facts)})" if facts else "", one_line(entry.reason or "", 150)]
    if shipped := entry.shipped:
        check = shipped.check if shipped.check == "not checked" else f"check {shipped.check}"
        parts += [
            f"· **{shipped.result}**, {check}",
            code(shipped.branch) if shipped.branch else "",
            shipped.link or "",
        ]
    if entry.answer:
        parts.append(f'· answer: "{one_line(entry.answer, 100)}"')
    return " ".join(filter(None, parts))
