"""Reads OpenCode's stored messages: what the model did, and where its prompt stands."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Activity, Observation, Progress, Step, Thought, ToolKind, ToolUse
from band_opencode.core.model.usage import Usage
from band_opencode.runtimes.api1.failures import describe
from band_opencode.runtimes.protocol import Json

_TOOL_KINDS: dict[str, ToolKind] = {
    "bash": "command",
    "edit": "edit",
    "write": "edit",
    "apply_patch": "edit",
    "task": "subagent",
    "todowrite": "todo",
    "invalid": "invalid",
}
_REJECTIONS = ("user rejected permission", "user dismissed this question")


def part_activity(part: Json, server_name: str) -> Activity | None:
    if part["type"] == "reasoning" and part.get("time", {}).get("end") and part.get("text"):
        return Thought(part["id"], part["text"])
    if part["type"] != "tool" or part["state"]["status"] == "pending":
        return None
    state, name = part["state"], part["tool"].removeprefix(server_name + "_")
    failed = state["status"] == "error"
    output = None if state["status"] == "running" else str(state.get("error" if failed else "output") or "")
    is_ours, kind, arguments = name != part["tool"], _TOOL_KINDS.get(part["tool"], "other"), state.get("input") or {}
    return ToolUse(part["id"], part["callID"], name, arguments, is_ours, output, failed, kind, part["messageID"])


def step(info: Json, by_subagent: bool = False) -> Step | None:
    if info["role"] != "assistant" or not info["time"].get("completed"):
        return None
    tokens = info["tokens"]
    usage = Usage(
        int(tokens["input"]),
        int(tokens["output"] + tokens["reasoning"]),
        int(tokens["cache"]["read"]),
        int(tokens["cache"]["write"]),
        float(info["cost"] or 0),
    )
    return Step(info["id"], usage, info.get("finish") == "stop" and not info.get("summary"), by_subagent)


def ours(messages: list[Json]) -> list[Json]:
    """Leave out what someone prompted in the same session after our prompt had its answer."""
    for number, (before, message) in enumerate(pairwise(messages), 1):
        is_compaction = any(part["type"] == "compaction" for part in message["parts"])
        if _is_answer(before) and _is_final(before) and message["info"]["role"] == "user" and not is_compaction:
            return messages[:number]
    return messages


def activity(messages: Sequence[Json], server_name: str) -> Iterator[Activity]:
    for message in messages:
        if _is_answer(message):
            yield from filter(None, (part_activity(part, server_name) for part in message["parts"]))
        if finished := step(message["info"]):
            yield finished


def subagent_sessions(messages: Sequence[Json]) -> set[str]:
    tasks = (part for message in messages for part in _tool_parts(message) if part["tool"] == "task")
    return {child for part in tasks if (child := part["state"].get("metadata", {}).get("sessionId"))}


def effective(messages: Sequence[Json]) -> Choices:
    info = next((message["info"] for message in reversed(messages) if _is_answer(message)), None)
    return Choices(f"{info['providerID']}/{info['modelID']}", info.get("variant"), info["agent"]) if info else Choices()


def last_finished_step(messages: Sequence[Json]) -> str | None:
    """The newest message before which nothing need be read again: it is complete, and no reply precedes it."""
    found = None
    for message in filter(_is_answer, messages):
        if _is_final(message) or not message["info"]["time"].get("completed"):
            break
        found = message["info"]["id"]
    return found


def conclude(messages: Sequence[Json]) -> Observation:
    """Where a prompt stands, given its messages and a session that is not busy."""
    assistants = [message for message in messages if message["info"]["role"] == "assistant"]
    if not assistants:
        return Observation(Progress.LOST)
    newest, answers = assistants[-1]["info"], list(filter(_is_answer, assistants))
    error = newest.get("error")
    if error and _is_rejection(str(error.get("data"))):  # a rejected doom_loop
        return Observation(Progress.DECLINED)
    if error and error["name"] != "MessageAbortedError":
        return Observation(Progress.ENDED, error=describe(error))
    if answers and _is_final(answers[-1]):
        # Compaction can follow one final answer and draw out another. The first is usually the one that matters.
        texts = (_text(message) for message in answers if _is_final(message))
        return Observation(Progress.ENDED, "\n\n".join(filter(None, texts)))
    was_rejected = any(_is_rejection(part["state"].get("error", "")) for part in _tool_parts(assistants[-1]))
    is_whole = newest["time"].get("completed") and not error
    return Observation(Progress.DECLINED if was_rejected and is_whole else Progress.INTERRUPTED)


def _is_answer(message: Json) -> bool:
    return message["info"]["role"] == "assistant" and not message["info"].get("summary")


def _is_final(message: Json) -> bool:
    info = message["info"]
    is_whole = info["time"].get("completed") and not info.get("error")
    calls_tools = any(not part.get("metadata", {}).get("providerExecuted") for part in _tool_parts(message))
    return bool(is_whole) and info.get("finish") not in (None, "tool-calls") and not calls_tools


def _tool_parts(message: Json) -> Iterator[Json]:
    return (part for part in message["parts"] if part["type"] == "tool")


def _text(message: Json) -> str:
    parts = (p for p in message["parts"] if p["type"] == "text" and not p.get("synthetic") and not p.get("ignored"))
    return "\n\n".join(part["text"].strip("\n") for part in parts).rstrip()


def _is_rejection(error: str) -> bool:
    return any(rejection in error for rejection in _REJECTIONS)
