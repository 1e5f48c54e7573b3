"""What a room reads about asks: the ask itself, and the hints that help to answer it."""

import re
from collections.abc import Sequence
from dataclasses import replace

from band_opencode.core.asks.grants import grants_for
from band_opencode.core.asks.replies import ApprovalReply
from band_opencode.core.asks.types import Ask, Decision, Permission, Query, Question, Topic
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, code_block, duration, listing, one_line, shorten
from band_opencode.core.room import Room
from band_opencode.core.state import OpenAsk

_WORDS: dict[Decision, str] = {"once": "approve", "always": "always", "reject": "reject"}
_ACTIONS: dict[Topic, str] = {
    "command": "run this command",
    "edit": "change {subject}",
    "read": "read {subject}",
    "outside": "use {subject}, outside the project",
    "unchecked_subagent": "start the subagent {subject}",
    "repetition": "make the same {subject} call again",
}
_NEW_WORK = " If you meant that as a task, send it again with a different first word."
_LANGUAGES = {"command": "sh", "edit": "diff"}


def title(entry: OpenAsk) -> str:
    return f"{'Request' if isinstance(entry.ask, Permission) else 'Question'} {entry.number}"


def summary(ask: Ask) -> str:
    if isinstance(ask, Question):
        return one_line(ask.queries[0].text) if ask.queries else "a question"
    return f"{one_line(ask.name)} {code(ask.subject, 60)}"


def permission(room: Room, entry: OpenAsk, ask: Permission) -> str:
    number = entry.number
    if worktree := room.worktree:
        ask = _with_short_paths(ask, worktree)
    action = _ACTIONS.get(ask.topic, "use {name} on {subject}").format(
        name=code(ask.name), subject=_codes(ask.patterns)
    )
    place = f" in {code(ask.place, 500)}" if ask.place else ""
    lines = [f"**{title(entry)}:** may {'my subagent' if ask.by_subagent else 'I'} {action}{place}?"]
    if ask.detail:
        lines.append(code_block(ask.detail, _LANGUAGES.get(ask.topic, "")))
    always = ""
    if grants_for(ask):
        always = f", `always {number}` (allows {_scope(ask)} in this room)"
    elif ask.always and ask.topic == "command":
        lines.append("`always` covers only plain commands, with no redirection, substitution or assignment.")
    lapse = "declined" if room.policy.approval_timeout_reply == "reject" else "approved"
    lines.append(
        f"Reply `approve {number}`{always} or `reject {number} [reason]`, and mention me. "
        f"With no answer in {duration(entry.expires_at - entry.opened_at)}, it is {lapse}."
    )
    return "\n".join(lines)


def _with_short_paths(ask: Permission, worktree: Worktree) -> Permission:
    """Relative to the worktree. A command, and the lines of a change, are shown exactly as they are."""
    root = re.escape(f"{worktree.path}/")
    place = "" if ask.place.rstrip("/") == worktree.directory else re.sub(f"^{root}(?=[^/])", "", ask.place)
    detail = ask.detail
    if ask.topic != "command":
        in_header_or_argument = rf'^(--- |\+\+\+ | "(?:filePath|path)": "){root}(?=[^/])'
        detail = re.sub(in_header_or_argument, r"\1", detail, flags=re.MULTILINE)
    return replace(ask, place=place, detail=detail)


def question(entry: OpenAsk, ask: Question) -> str:
    if len(ask.queries) == 1:
        body, how = _query(ask.queries[0]), "Reply with a number or in your own words"
    else:
        body = "".join(f"\n\nQ{number}. {_query(query)}" for number, query in enumerate(ask.queries, 1))
        how = "Reply with one line for each part: a number or your own words"
    wait = duration(entry.expires_at - entry.opened_at)
    return f"**{title(entry)}:** {body}\n\n{how}, or `reject` to skip, and mention me. I will wait {wait}."


def _query(query: Query) -> str:
    lines = [shorten(query.text, 4000) + (" (several are fine: `1, 2`)" if query.multiple else "")]
    for number, option in enumerate(query.options, 1):
        description = f": {one_line(option.description, 300)}" if option.description else ""
        lines.append(f"{number}. {one_line(option.label, 200)}{description}")
    return "\n".join(lines)


def ruled(entry: OpenAsk, ask: Permission, decision: Decision) -> str:
    if decision == "always" and grants_for(ask):
        return f"Approved request {entry.number}, and {_scope(ask)} in this room from now on. See `/approvals`."
    return f"{'Declined' if decision == 'reject' else 'Approved'} request {entry.number}."


def open_asks(asks: Sequence[OpenAsk]) -> str:
    return "\n".join(f"- {title(entry)}: {summary(entry.ask)}" for entry in asks)


def nothing_to_answer(reply: ApprovalReply, asks: Sequence[OpenAsk]) -> str:
    text = "No request is waiting for approval." if reply.number is None else f"Request {reply.number} is not open."
    if reply.reason:
        text += _NEW_WORK
    return f"{text} Still open:\n{open_asks(asks)}" if asks else text


def not_yours(room: Room, reply: ApprovalReply) -> str:
    text = f"Only an approver ({notices.approvers(room)}) can answer that. The request stays open."
    return text + _NEW_WORK if reply.could_be_prose else text


def not_an_answer(permissions: Sequence[OpenAsk]) -> str:
    number = permissions[0].number
    return f"That does not count as an answer. Reply `approve {number}` or `reject {number}`:\n{open_asks(permissions)}"


def which_one(reply: ApprovalReply, candidates: Sequence[OpenAsk]) -> str:
    example = f"`{_WORDS[reply.decision]} {candidates[0].number}`"
    return f"To be sure, give the request's number, as in {example}:\n{open_asks(candidates)}"


def _scope(ask: Permission) -> str:
    return f"every {code(ask.name)}" if "*" in ask.always else _codes(ask.always)


def _codes(patterns: Sequence[str]) -> str:
    return listing([code(pattern, 500) for pattern in patterns[:20]], total=len(patterns))
