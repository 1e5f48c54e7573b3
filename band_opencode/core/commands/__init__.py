"""Room commands. `TABLE` drives parsing, permission and `/help`: a new command is a handler and a row."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from band_opencode.core.asks import replies
from band_opencode.core.commands import branches, changes, choosing, control, reports, scheduling, sessions
from band_opencode.core.jobs import ReadProjectCommands, Steps
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.project_commands import ProjectCommand, split_invocation
from band_opencode.core.model.requests import Request
from band_opencode.core.output import notices
from band_opencode.core.output.text import code, listing, one_line
from band_opencode.core.room import Room
from band_opencode.core.state import Invocation
from band_opencode.core.turn import admission, models

MAX_PENDING_COMMANDS = 50
MAX_PROJECT_COMMANDS_LISTED = 50
HELP_WAITS_S = 8  # enough for `acp` to start a process
_COMMAND = re.compile(r"/([a-z]+)(?:[.!?]+|\s+(.*))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Command:
    names: tuple[str, ...]
    argument: str
    summary: str
    run: Callable[[Room, Invocation], str | Steps | None]  # None if the request lives on, and is settled later
    # With "anyone_to_look", giving an argument changes something, and that is for approvers.
    who: Literal["anyone", "anyone_to_look", "approvers", "requester"]


def _help(room: Room, invocation: Invocation) -> str | Steps:
    """People ask for it when something is wrong, so it never waits long for OpenCode."""
    if reports.would_wait(room, invocation):
        return _help_text(room, ["", "I cannot ask OpenCode for this project's own commands just now."])
    return _help_with_project_commands(room)


def _help_with_project_commands(room: Room) -> Steps:
    job = ReadProjectCommands(room.state.task.session, room.choices.mode, HELP_WAITS_S)
    try:
        found: Mapping[str, ProjectCommand] = yield job
    except Problem as problem:
        return _help_text(room, ["", f"I could not list this project's own commands. {problem}"])
    names = [name for name in sorted(found) if _reaches_the_project(name)]
    lines = [f"- {code('/' + name)}: {one_line(found[name].description, 100)}".removesuffix(": ") for name in names]
    if (more := len(lines) - MAX_PROJECT_COMMANDS_LISTED) > 0:
        lines[MAX_PROJECT_COMMANDS_LISTED:] = [f"- and {more} more"]
    return _help_text(room, ["", "This project's commands and skills:", *lines] if lines else [])


def _reaches_the_project(name: str) -> bool:
    is_ours = name in _BY_NAME or replies.read_approval_reply(f"/{name}") is not None
    return not is_ours and split_invocation(f"/{name}") == (name, "")


def _help_text(room: Room, about_the_project: list[str]) -> str:
    lines = ["Commands:"]
    for command in TABLE:
        usage = f"/{command.names[0]} {command.argument}".strip()
        aliases = f" (also {', '.join('/' + name for name in command.names[1:])})" if command.names[1:] else ""
        lines.append(f"- `{usage}`: {command.summary}{aliases}")
    how = (
        "I see only messages that mention me. Any that is not a command, or an answer that I am waiting for, is work "
        "for me. Commands that only show something are for everyone. "
        f"The others need an approver ({notices.approvers(room)}), except that you can "
        "`/stop` or `/steer` your own request."
    )
    return "\n".join([*lines, *about_the_project, "", how])


TABLE = (
    Command(("help",), "", "this list", _help, "anyone"),
    Command(("status",), "", "what I am doing, where, and with which model", reports.status, "anyone"),
    Command(("stop", "abort", "cancel"), "", "stop the running turn", control.stop, "requester"),
    Command(("steer",), "TEXT", "correct the running turn", control.steer, "requester"),
    Command(("queue",), "[clear]", "list or drop waiting work", control.list_or_clear_queue, "anyone_to_look"),
    Command(("continue",), "", "answer other agents again, after a pause", control.go_on, "approvers"),
    Command(
        ("approvals",),
        "[revoke N|all]",
        "list open approval requests, or undo an `always`",
        control.grants,
        "anyone_to_look",
    ),
    Command(("new",), "[--fresh]", "start a new session, and with `--fresh` a new branch", sessions.new, "approvers"),
    Command(("task",), "TEXT", "do this on a branch of its own, and ship it", branches.task, "approvers"),
    Command(("tasks",), "", "this room's tasks, with their branches", sessions.list_tasks, "anyone"),
    Command(("sessions",), "", "this room's sessions", sessions.list_sessions, "anyone"),
    Command(("resume",), "N", "go back to an earlier session or task", sessions.resume, "approvers"),
    Command(
        ("model",),
        "[provider/model|auto]",
        "show or set the model",
        partial(choosing.choose, "model"),
        "anyone_to_look",
    ),
    Command(("models",), "[filter]", "list the models", choosing.models, "anyone"),
    Command(
        ("variant", "reasoning", "effort"),
        "[name|auto]",
        "show or set the model's variant, such as its reasoning effort",
        partial(choosing.choose, "variant"),
        "anyone_to_look",
    ),
    Command(
        ("mode", "agent"),
        "[name|auto]",
        "show or set the mode, such as plan",
        partial(choosing.choose, "mode"),
        "anyone_to_look",
    ),
    Command(("diff",), "[branch]", "what the last turn changed, or all changes on the branch", changes.diff, "anyone"),
    Command(
        ("ship", "pr"),
        "[--anyway] [title]",
        "commit, check and push the open task's branch",
        branches.ship,
        "approvers",
    ),
    Command(("done",), "[discard]", "remove this room's worktree", branches.done, "approvers"),
    Command(("project",), "[NAME]", "list the projects, or switch to one", branches.project, "anyone_to_look"),
    Command(("undo",), "[safe|all]", "revert the last turn", changes.undo, "approvers"),
    Command(("redo",), "", "restore what was undone", changes.redo, "approvers"),
    Command(("compact",), "", "summarise the session to free context", changes.compact, "approvers"),
    Command(("usage",), "", "tokens, how many were cached, and cost", reports.usage, "anyone"),
    Command(("history",), "", "the last requests here, and how each ended", reports.history, "anyone"),
    Command(("schedule",), "WHEN TEXT", "do something later, or regularly", scheduling.schedule, "approvers"),
    Command(
        ("schedules",),
        "[run|pause|resume|remove NAME]",
        "list or change the schedules",
        scheduling.schedules,
        "anyone_to_look",
    ),
)
_BY_NAME = {name: command for command in TABLE for name in command.names}


def _parse(request: Request) -> Invocation | None:
    """People copy a command with its backticks."""
    text = request.body
    match = _COMMAND.fullmatch(text.strip("` \n") if text.startswith("`") else text)
    command = _BY_NAME.get(match[1].lower()) if match else None
    return Invocation(request, command.names[0], (match[2] or "").strip()) if match and command else None


def take(room: Room, request: Request) -> bool:
    """Deal with a message that is a command. False if it is not one."""
    if (invocation := _parse(request)) is None:
        return False
    command = _BY_NAME[invocation.name]
    rule = _permitting_rule(room, command, invocation)
    if rule != "anyone":
        room.audit(invocation.sender, str(invocation), "allowed" if rule else "refused", rule or "not_an_approver")
    if rule is None:
        _refuse(room, command, invocation)
    elif invocation.argument and not command.argument and command.who == "approvers":
        room.answer(request, f"`/{invocation.name}` takes nothing after it, so I did nothing. Send it by itself.")
    elif (result := command.run(room, invocation)) is None:
        pass
    elif isinstance(result, str):
        _answer(room, invocation, result)
    elif len(room.state.pending_commands) >= MAX_PENDING_COMMANDS:
        room.answer(request, f"{MAX_PENDING_COMMANDS} commands are already waiting on OpenCode. Try again in a moment.")
        _note_failure(room, invocation)
    else:
        invocation = replace(invocation, request=replace(request, task=room.state.open_task_number))
        room.state.pending_commands.append(invocation)  # it starts from the top when its turn comes
    return True


def _refuse(room: Room, command: Command, invocation: Invocation) -> None:
    use = (
        f"change anything with `/{invocation.name}`" if command.who == "anyone_to_look" else f"use `/{invocation.name}`"
    )
    also = " or whoever started the turn" if command.who == "requester" else ""
    room.answer(invocation.request, f"Only an approver ({notices.approvers(room)}){also} can {use}.")
    _note_failure(room, invocation)


def _note_failure(room: Room, invocation: Invocation) -> None:
    if invocation.name == "mode" and invocation.argument:
        admission.mode_change_failed(room, invocation.request)


def _answer(room: Room, invocation: Invocation, text: str) -> None:
    unused = [code(file.name) for file in invocation.request.attachments]
    if invocation.argument and not _BY_NAME[invocation.name].argument:
        unused.insert(0, code(invocation.argument))
    if unused:
        text += f"\n\nI did not use {listing(unused)}. To give that to the model, send it without `/{invocation.name}`."
    room.answer(invocation.request, text)


def _permitting_rule(room: Room, command: Command, invocation: Invocation) -> str | None:
    request = room.state.turn.request if room.state.turn else models.waiting_request(room)
    if command.who == "anyone" or (command.who == "anyone_to_look" and not invocation.argument):
        return "anyone"
    if room.is_approver(invocation.sender):
        return "approver"
    if command.who == "requester" and (request is None or request.requester.id == invocation.sender.id):
        return "requester"
    return None


def start_pending(room: Room) -> None:
    if (turn := room.state.turn) and (turn.outcome or turn.is_delivering) and not room.in_flight.is_unreachable:
        return  # `/undo` straight after `/stop`, or `/done` after `/ship`, should find it gone
    while room.state.pending_commands and room.in_flight.running_command is None:
        invocation = room.state.pending_commands[0]
        command = _BY_NAME[invocation.name]
        if _permitting_rule(room, command, invocation) is None:  # the config has changed since it was sent
            _refuse(room, command, room.state.pending_commands.pop(0))
            continue
        steps = command.run(room, invocation)
        assert steps is not None
        if isinstance(steps, str):  # it no longer needs OpenCode
            _answer(room, room.state.pending_commands.pop(0), steps)
            continue
        room.in_flight.running_command = steps
        resume_pending(room, None)


def resume_pending(room: Room, result: Any) -> None:
    if (steps := room.in_flight.running_command) is None:
        return
    try:
        room.effects.append(steps.throw(result) if isinstance(result, Problem) else steps.send(result))
        return
    except StopIteration as done:
        text: str = done.value
    except Problem as problem:
        text = f"That did not work. {problem}"
    room.in_flight.running_command = None
    _answer(room, room.state.pending_commands.pop(0), text)
