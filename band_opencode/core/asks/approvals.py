"""Who answers OpenCode's asks: an auto rule, a grant, the mode, a person, or the clock."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from band_opencode.core.asks import wording
from band_opencode.core.asks.grants import grants_for, is_allowed, is_granted
from band_opencode.core.asks.replies import ApprovalReply, is_bare_yes_or_no, read_approval_reply
from band_opencode.core.asks.types import (
    Answer,
    Ask,
    Decision,
    Option,
    Permission,
    PermissionAnswer,
    Query,
    Question,
    QuestionAnswer,
)
from band_opencode.core.model.chat import Person, with_handles
from band_opencode.core.model.requests import Request
from band_opencode.core.output import notices
from band_opencode.core.room import Room
from band_opencode.core.state import OpenAsk, Turn
from band_opencode.core.turn import accounting, lifecycle, prompting

MAX_GRANTS = 500
MAX_MENTIONED_APPROVERS = 5
LATE_ANSWER_WINDOW_S = 600  # for so long after an ask closes, "reject too risky" is a late answer and not a request
CLOCK_SLACK_S = 2  # in what is known of Band's clock
BACKLOG_GRACE_S = 3
GO_ON = "Do not try it another way. Carry on without it if you can, and tell the room where things stand."
NO_ANSWER = "No answer is coming. Use your own judgement, and say what you assumed."
_REFUSALS = {
    "foreign_session": "That task_id is not one of this session's subagents. Leave it out to start a new one.",
    "file_reference": "A subagent's prompt may not have a bare @word. Leave out the @, or put the word in backticks.",
    "freer_subagent": "That subagent may do things that you may not. Choose another, or do the work yourself.",
    "background_subagent": "Nobody could answer its requests in the background. Leave out `background`.",
    "denied_to_subagent": "This subagent's own rules deny that. Do not try it another way.",
}


def match(room: Room, turn: Turn, pending: Sequence[Ask]) -> None:
    """Bring the turn's asks in line with those that OpenCode lists."""
    pending_ids = {ask.id for ask in pending}
    turn.answers = {ask_id: answer for ask_id, answer in turn.answers.items() if ask_id in pending_ids}
    for gone in [entry for entry in turn.asks if entry.ask.id not in pending_ids]:
        _close(room, turn, gone)
        accounting.note_ask(room, turn, gone.ask.title, "gone", "OpenCode", None)
        room.notify(f"{wording.title(gone)} is gone: OpenCode no longer waits for an answer.", _listener(room, turn))
    known = {entry.ask.id for entry in turn.asks} | turn.answers.keys()
    for ask in (_masked(ask, room.agent.secrets.mask) for ask in pending if ask.id not in known):
        if isinstance(ask, Permission):
            _consider_permission(room, turn, ask)
        else:
            _consider_question(room, turn, ask)


def reconsider(room: Room, turn: Turn) -> None:
    """The approval mode has changed. An automatic mode now decides what was waiting for a person."""
    if room.policy.approval_mode == "manual":
        return
    for entry in list(turn.asks):
        if isinstance(entry.ask, Permission):
            _close(room, turn, entry)
            _consider_permission(room, turn, entry.ask)
            text = f"{wording.title(entry)} is closed: approvals are now `{room.policy.approval_mode}`."
            room.notify(text, _listener(room, turn))


def _masked(ask: Ask, mask: Callable[[str], str]) -> Ask:
    """Before anything stores or shortens it: half a secret would no longer be recognised."""
    if isinstance(ask, Permission):
        patterns, always = tuple(map(mask, ask.patterns)), tuple(map(mask, ask.always))
        return replace(ask, patterns=patterns, always=always, detail=mask(ask.detail))
    queries = (
        Query(mask(q.text), tuple(Option(mask(o.label), mask(o.description)) for o in q.options), q.multiple)
        for q in ask.queries
    )
    return replace(ask, queries=tuple(queries))


def _consider_permission(room: Room, turn: Turn, ask: Permission) -> None:
    mode = room.policy.approval_mode
    if ask.auto_rule == "own_tool":
        _rule(room, turn, ask, "always", "own_tool")
    elif ask.auto_rule in _REFUSALS:
        _rule(room, turn, ask, "reject", ask.auto_rule, _REFUSALS[ask.auto_rule])
    elif ask.auto_rule == "allowed_subagent":
        _rule(room, turn, ask, "once", "allowed_subagent")
    elif mode == "auto_accept":
        _rule(room, turn, ask, "once", mode)
    elif is_allowed(ask, room.policy.allowed_commands):
        _rule(room, turn, ask, "once", "allowed_commands")
    elif mode == "auto_decline":
        _rule(room, turn, ask, "reject", mode, _why_declined(room, ask))
    elif is_granted(ask, room.state.grants):
        _rule(room, turn, ask, "once", "grant")
    elif approvers := _approvers_to_ask(room, turn):
        entry = _open(room, turn, ask, room.policy.approval_wait_timeout_s)
        room.say(wording.permission(room, entry, ask), approvers)
    else:
        _rule(room, turn, ask, "reject", "no_approver", f"Nobody in the room may approve this. {GO_ON}")
        if turn.first_time("no_approver"):
            text = (
                f"I declined {wording.summary(ask)}: nobody here may approve it. "
                f"Add my owner, @{room.owner.label}, or another approver to the room."
            )
            room.notify(text, turn.request.requester)


def _why_declined(room: Room, ask: Permission) -> str:
    if ask.topic == "command" and (allowed := room.policy.allowed_commands):
        return (
            f"This room runs only these commands: {', '.join(allowed)}. Give them plain arguments: no redirection, "
            "variable, unquoted wildcard, output file or absolute path. If they cannot do it, tell the room."
        )
    return f"This room declines whatever needs approval. {GO_ON}"


def _consider_question(room: Room, turn: Turn, ask: Question) -> None:
    requester = [person for person in room.roster if person.id == turn.request.requester.id]
    if room.policy.question_mode == "auto_reject":
        _leave_unanswered(room, turn, ask, "auto_reject")
    elif people := requester or _approvers_to_ask(room, turn):
        room.say(wording.question(_open(room, turn, ask, room.policy.question_wait_timeout_s), ask), people)
    else:
        _leave_unanswered(room, turn, ask, "no_approver")
        room.notify("I had a question, but nobody who may answer it is here.", None)


def _approvers_to_ask(room: Room, turn: Turn) -> list[Person]:
    present = room.approvers_present()
    requester = [person for person in present if person.id == turn.request.requester.id]
    return requester or sorted(present, key=lambda person: person.is_agent)[:MAX_MENTIONED_APPROVERS]


def _listener(room: Room, turn: Turn) -> Person:
    return next(iter(_approvers_to_ask(room, turn)), turn.request.requester)


def _open(room: Room, turn: Turn, ask: Ask, timeout_s: float) -> OpenAsk:
    room.state.asks_opened += 1
    entry = OpenAsk(room.state.asks_opened, ask, room.now, room.now + timeout_s)
    turn.asks.append(entry)
    lifecycle.settle(room, turn)  # a person may take long, and Band's queue must not stand still meanwhile
    return entry


def _close(room: Room, turn: Turn, entry: OpenAsk) -> None:
    turn.asks.remove(entry)
    room.state.last_ask_closed_at = room.now


def _give(room: Room, turn: Turn, answer: Answer) -> None:
    turn.answers[answer.ask_id] = answer
    room.call_within(0)


def _rule(
    room: Room, turn: Turn, ask: Permission, decision: Decision, rule: str, feedback: str = "", by: Person | None = None
) -> None:
    room.audit(by, ask.title, decision, rule, "permission")
    accounting.note_ask(room, turn, ask.title, decision, rule, by)
    if decision != "always" or ask.auto_rule == "own_tool":
        _give(room, turn, PermissionAnswer(ask.id, decision, feedback))
        return
    # OpenCode's own `always` would reach every room in the directory.
    grants = {(grant.name, grant.pattern): grant for grant in [*room.state.grants, *grants_for(ask, by)]}
    room.state.grants = list(grants.values())[-MAX_GRANTS:]
    _give(room, turn, PermissionAnswer(ask.id, "once", feedback))
    for entry in list(turn.asks):
        if isinstance(entry.ask, Permission) and is_granted(entry.ask, room.state.grants):
            _close(room, turn, entry)
            _rule(room, turn, entry.ask, "once", "grant")


def _leave_unanswered(room: Room, turn: Turn, ask: Question, rule: str, by: Person | None = None) -> None:
    """Rejecting a question would end the turn, so the model gets a decline as its answer."""
    room.audit(by, "question", "declined", rule, "question")
    accounting.note_ask(room, turn, ask.title, "declined", rule, by)
    _give(room, turn, QuestionAnswer(ask.id, tuple((NO_ANSWER,) for _ in ask.queries)))


def expire(room: Room, turn: Turn) -> None:
    """An ask that lapsed while the bridge was down gets a moment for the backlog, which may hold a timely answer."""
    awake_since = room.in_flight.awake_since
    _expire(room, turn, lambda at: room.is_due(at if at > awake_since else awake_since + BACKLOG_GRACE_S))


def _expire(room: Room, turn: Turn, has_passed: Callable[[float], bool]) -> None:
    while entry := next((entry for entry in turn.asks if has_passed(entry.expires_at)), None):
        _close(room, turn, entry)
        if isinstance(entry.ask, Question):
            _leave_unanswered(room, turn, entry.ask, "timeout")
            room.notify(f"{wording.title(entry)} expired, so I am going on without an answer.", turn.request.requester)
            continue
        decision = room.policy.approval_timeout_reply
        feedback = f"Nobody approved this in time. {GO_ON}" if decision == "reject" else ""
        _rule(room, turn, entry.ask, decision, "timeout", feedback)
        result = "declined" if decision == "reject" else "approved"
        room.notify(f"{wording.title(entry)} expired, so it is {result}.", _listener(room, turn))


def take(room: Room, request: Request) -> bool:
    """Deal with a message that answers an ask, or tries to. False if it is something else."""
    turn, reply = room.state.turn, read_approval_reply(request.body)
    if turn:
        _expire(room, turn, lambda at: at < min(room.time_of(request) - CLOCK_SLACK_S, room.now))
    asks = turn.asks if turn else []
    permissions = [entry for entry in asks if isinstance(entry.ask, Permission)]
    if turn and not (reply and (permissions or reply.number)) and _take_response(room, turn, request, reply):
        return True
    if reply is None and permissions and is_bare_yes_or_no(request.body):
        room.answer(request, wording.not_an_answer(permissions))
        return True
    is_recent = room.now - room.state.last_ask_closed_at < LATE_ANSWER_WINDOW_S
    if reply is None or (reply.could_be_prose and not permissions and not is_recent):
        return False
    room.answer(request, _apply(room, request, reply))
    return True


def _apply(room: Room, request: Request, reply: ApprovalReply) -> str:
    turn, sender = room.state.turn, request.requester
    asks = turn.asks if turn else []
    named = [entry for entry in asks if entry.number == reply.number]
    candidates = named if reply.number is not None else [e for e in asks if isinstance(e.ask, Permission)]
    if turn is None or not candidates:
        return wording.nothing_to_answer(reply, asks)
    entry = candidates[0]
    if isinstance(entry.ask, Question):
        if not _may_respond(room, turn, sender):
            room.audit(sender, f"answer to question {entry.number}", "refused", "not_an_approver")
        elif reply.decision == "reject":
            return _skip(room, turn, entry, entry.ask, sender)
        who = f"whoever started the turn or an approver ({notices.approvers(room)})"
        return f"{wording.title(entry)} takes an answer in words, from {who}."
    if not room.is_approver(sender):
        room.audit(sender, f"answer to request {entry.number}", "refused", "not_an_approver")
        return wording.not_yours(room, reply)
    if reply.number is None and (len(candidates) > 1 or not _clearly_answers(room, request, reply, entry)):
        return wording.which_one(reply, candidates)

    _close(room, turn, entry)
    reason = with_handles(reply.reason, room.roster)
    if reply.decision == "reject":
        feedback = f"@{sender.label} declined this: {reason}" if reason else f"@{sender.label} declined this. {GO_ON}"
    else:
        note = f"@{sender.label} approved {wording.summary(entry.ask)}, and added: {reason}"
        feedback = reason and prompting.from_bridge(room, turn, note)
    _rule(room, turn, entry.ask, reply.decision, "approver", feedback, sender)
    return wording.ruled(entry, entry.ask, reply.decision)


def _clearly_answers(room: Room, request: Request, reply: ApprovalReply, entry: OpenAsk) -> bool:
    """For an answer without a number. When two people approve one request, the second must not approve the next."""
    if reply.reason.endswith("?") or (reply.could_be_prose and reply.decision != "reject"):
        return False
    return _was_sent_after(room, request, entry) and room.time_of(request) >= room.state.last_ask_closed_at


def _take_response(room: Room, turn: Turn, request: Request, reply: ApprovalReply | None) -> bool:
    entry = next((entry for entry in turn.asks if isinstance(entry.ask, Question)), None)
    if not entry or not _may_respond(room, turn, request.requester) or not _was_sent_after(room, request, entry):
        return False
    assert isinstance(entry.ask, Question)
    if reply and reply.decision == "reject" and not reply.could_be_prose:
        room.answer(request, _skip(room, turn, entry, entry.ask, request.requester))
        return True
    queries, text = entry.ask.queries, with_handles(request.body, room.roster)
    lines = [re.sub(r"^\s*Q?\d+[.):]\s+(?=\S)", "", line) for line in text.splitlines() if line.strip()]
    replies = [text] if len(queries) == 1 and lines else lines
    if len(replies) != len(queries):
        room.answer(request, f"{wording.title(entry)} needs one line for each of its {len(queries)} parts.")
        return True
    _close(room, turn, entry)
    room.audit(request.requester, "question", "answered", "requester_or_approver", "question")
    accounting.note_ask(room, turn, entry.ask.title, "answered", "requester_or_approver", request.requester)
    _give(
        room,
        turn,
        QuestionAnswer(entry.ask.id, tuple(q.read(line) for q, line in zip(queries, replies, strict=True))),
    )
    room.answer(request, f"Got it. That answers question {entry.number}.")
    return True


def _skip(room: Room, turn: Turn, entry: OpenAsk, ask: Question, by: Person) -> str:
    _close(room, turn, entry)
    _leave_unanswered(room, turn, ask, "requester_or_approver", by)
    return f"Skipped question {entry.number}."


def _may_respond(room: Room, turn: Turn, person: Person) -> bool:
    return person.id == turn.request.requester.id or room.is_approver(person)


def _was_sent_after(room: Room, request: Request, entry: OpenAsk) -> bool:
    """A message from the backlog cannot be about an ask that its sender had not seen."""
    return room.time_of(request) >= entry.opened_at - CLOCK_SLACK_S
