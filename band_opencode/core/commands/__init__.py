"""Room commands. `TABLE` drives parsing, permission and `/help`: a new command is a handler and a row."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from band_opencode.core.commands import choosing, control, reports, workspace
from band_opencode.core.commands.invocation import Invocation, PendingResult
from band_opencode.core.model.chat import Message
from band_opencode.core.model.problems import Problem
from band_opencode.core.room import Room

MAX_PENDING_COMMANDS = 50
_COMMAND = re.compile(r"/([a-z]+)(?:[.!?]+|\s+(.*))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Command:
    names: tuple[str, ...]
    argument: str
    summary: str
    run: Callable[[Room, Invocation], str | PendingResult]
    # With "anyone_to_look", giving an argument changes something, and that is for approvers.
    who: Literal["anyone", "anyone_to_look", "approvers", "requester"]


def _help(room: Room, request: Invocation) -> str:
    lines = []
    for command in TABLE:
        usage = f"/{command.names[0]} {command.argument}".strip()
        aliases = f" (also {', '.join('/' + name for name in command.names[1:])})" if command.names[1:] else ""
        lines.append(f"- `{usage}`: {command.summary}{aliases}")
    return "\n".join(["Commands:", *lines, "", "Changes are for my owner and approvers. Other text goes to the model."])


TABLE = (
    Command(("help",), "", "this list", _help, "anyone"),
    Command(("status",), "", "what I am doing, and with what", reports.status, "anyone"),
    Command(("stop", "abort", "cancel"), "", "stop the running turn", control.stop, "requester"),
    Command(("queue",), "[clear]", "list or drop waiting work", control.list_or_clear_queue, "anyone_to_look"),
    Command(("continue",), "", "take agents' messages again after a pause", control.go_on, "approvers"),
    Command(("approvals",), "[revoke N|all]", "open requests and auto_rule grants", control.grants, "anyone_to_look"),
    Command(("new",), "", "start a fresh session", control.new, "approvers"),
    Command(("sessions",), "", "this room's sessions", reports.sessions, "anyone"),
    Command(("resume",), "N", "go back to an earlier session", control.resume, "approvers"),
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
        "show or set the model's variant",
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
    Command(("diff",), "", "what the last turn changed", workspace.diff, "anyone"),
    Command(("undo",), "", "revert the last turn", workspace.undo, "approvers"),
    Command(("redo",), "", "restore what was undone", workspace.redo, "approvers"),
    Command(("compact",), "", "summarise the session to free context", workspace.compact, "approvers"),
    Command(("usage",), "", "tokens and cost", reports.usage, "anyone"),
)
_BY_NAME = {name: command for command in TABLE for name in command.names}


def _parse(message: Message) -> tuple[Command, Invocation] | None:
    """People copy a command with its backticks."""
    match = _COMMAND.fullmatch(message.body.strip("` \n"))
    command = _BY_NAME.get(match[1].lower()) if match else None
    return (command, Invocation(message.sender, (match[2] or "").strip())) if match and command else None


def take(room: Room, message: Message) -> bool:
    """Deal with a message that is a command. False if it is not one."""
    if (parsed := _parse(message)) is None:
        return False
    command, request = parsed
    name = "/" + command.names[0]
    rule = _permitting_rule(room, command, request)
    if rule != "anyone":
        room.audit(
            request.sender,
            f"{name} {request.argument}".strip(),
            "allowed" if rule else "refused",
            rule or "not_an_approver",
        )
    if rule is None:
        also = ", or for whoever started the turn" if command.who == "requester" else ""
        room.answer(message, f"That is for my owner and my approvers{also}.")
    elif request.argument and not command.argument and command.who == "approvers":
        room.answer(message, f"`{name}` takes nothing after it, so I did nothing. Send it by itself.")
    elif isinstance(result := command.run(room, request), str):
        room.answer(message, result)
    elif len(room.state.pending_commands) >= MAX_PENDING_COMMANDS:
        room.answer(message, f"{MAX_PENDING_COMMANDS} commands are already waiting on OpenCode. Try again in a moment.")
    else:
        room.state.pending_commands.append(message)  # it starts from the top when its turn comes
    return True


def _permitting_rule(room: Room, command: Command, request: Invocation) -> str | None:
    turn = room.state.turn
    if command.who == "anyone" or (command.who == "anyone_to_look" and not request.argument):
        return "anyone"
    if room.is_approver(request.sender):
        return "approver"
    if command.who == "requester" and (turn is None or turn.message.sender.id == request.sender.id):
        return "requester"
    return None


def start_pending(room: Room) -> None:
    if (turn := room.state.turn) and turn.outcome and not room.in_flight.is_unreachable:
        return  # it is about to close, and `/undo` straight after `/stop` should find it gone
    while room.state.pending_commands and room.in_flight.running_command is None:
        parsed = _parse(room.state.pending_commands[0])
        assert parsed
        running_command = parsed[0].run(room, parsed[1])
        assert isinstance(running_command, Generator)
        room.in_flight.running_command = running_command
        resume_pending(room, None)


def resume_pending(room: Room, result: Any) -> None:
    if (running_command := room.in_flight.running_command) is None:
        return
    try:
        room.effects.append(
            running_command.throw(result) if isinstance(result, Problem) else running_command.send(result)
        )
        return
    except StopIteration as done:
        text: str = done.value
    except Problem as problem:
        text = f"That did not work. {problem}"
    room.in_flight.running_command = None
    room.answer(room.state.pending_commands.pop(0), text)
