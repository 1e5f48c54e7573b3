"""What the model did, from the parts of its messages, whether they are stored or come as events."""

from collections.abc import Iterator, Sequence

from band_opencode.core.model.observations import (
    Activity,
    FilesChanged,
    Step,
    Thought,
    ToolKind,
    ToolUse,
)
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.usage import usage
from band_opencode.opencode.v1.marked_lines import unmarked
from band_opencode.opencode.v1.transcript import is_answer
from band_opencode.opencode.wording import relative

_TOOL_KINDS: dict[str, ToolKind] = {
    "bash": "command",
    "edit": "edit",
    "write": "edit",
    "apply_patch": "edit",
    "task": "subagent",
    "todowrite": "todo",
    "invalid": "invalid",
}
_REFUSALS = ("The user rejected permission", "The user has specified a rule which prevents")


def part_activities(part: Json, server_name: str, directory: str, by_subagent: bool = False) -> Iterator[Activity]:
    if doing := part_activity(part, server_name, by_subagent):
        yield doing
    if paths := _changed_paths(part):
        yield FilesChanged(tuple(relative(path, directory) for path in paths))


def part_activity(part: Json, server_name: str, by_subagent: bool = False) -> ToolUse | Thought | None:
    if part["type"] == "reasoning" and part.get("time", {}).get("end") and part.get("text") and not by_subagent:
        return Thought(part["id"], part["text"])
    if part["type"] != "tool" or part["state"]["status"] == "pending":
        return None
    state, name = part["state"], part["tool"].removeprefix(server_name + "_")
    failed = state["status"] == "error"
    output = None if state["status"] == "running" else str(state.get("error" if failed else "output") or "")
    is_ours = name != part["tool"] and not by_subagent  # a subagent must never be taken for the room's caller
    kind, arguments = _TOOL_KINDS.get(part["tool"], "other"), unmarked(state.get("input") or {})
    return ToolUse(
        part["id"],
        part["callID"],
        name,
        arguments,
        is_ours,
        output,
        failed,
        kind,
        part["messageID"],
        command=str(arguments.get("command", "")) if kind == "command" else "",
        was_declined=failed and str(output).startswith(_REFUSALS),
        by_subagent=by_subagent,
    )


def _changed_paths(part: Json) -> list[str]:
    """In a git repository a step ends with a `patch` part, which also lists the files that its commands changed."""
    if part["type"] == "patch":
        return list(part["files"])
    if part["type"] != "tool" or _TOOL_KINDS.get(part["tool"]) != "edit" or part["state"]["status"] != "completed":
        return []
    state = part["state"]
    files = state.get("metadata", {}).get("files", []) if part["tool"] == "apply_patch" else [state["input"]]
    return [str(file[key]) for file in files for key in ("filePath", "movePath") if file.get(key)]


def finished_step(info: Json, by_subagent: bool = False) -> Step | None:
    if info["role"] != "assistant" or not info["time"].get("completed"):
        return None
    is_final = info.get("finish") in ("stop", "length") and not info.get("summary")
    return Step(info["id"], usage(info), is_final, by_subagent)


def stored_activities(
    messages: Sequence[Json], server_name: str, directory: str, of_subagents: Sequence[Json] = ()
) -> Iterator[Activity]:
    """Oldest first, with what subagents did in its place."""
    subagents_ids = {message["info"]["id"] for message in of_subagents}
    for message in sorted([*messages, *of_subagents], key=lambda message: message["info"]["id"]):
        by_subagent = message["info"]["id"] in subagents_ids
        if is_answer(message):
            for part in message["parts"]:
                yield from part_activities(part, server_name, directory, by_subagent)
        if finished := finished_step(message["info"], by_subagent):
            yield finished
