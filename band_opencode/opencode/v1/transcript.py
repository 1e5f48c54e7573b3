"""Reads OpenCode's stored messages: which belong to one prompt's run, and where that run stands."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import (
    Observation,
    Progress,
)
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v1.failures import describe

LABEL_START = "[band-opencode "
STEER_MARK = {"band_opencode": "steer"}  # the metadata of a steer's text
STARTS_WITHIN_MS = 2000  # a prompt that has had no step for longer than this never ran

_BOOKKEEPING = ("todowrite", "todoread")
_REJECTIONS = ("user rejected permission", "user dismissed this question")


def ours(messages: list[Json]) -> list[Json]:
    """Leave out what someone prompted in the same session after our prompt's run had ended."""
    return _by_run(messages)[0]


def foreign_prompts(messages: list[Json], after_id: str) -> Iterator[tuple[str, str]]:
    """The id and text of each later prompt that began a run of its own, oldest first."""
    for run in _by_run(messages):
        if not any(map(is_answer, run)):
            continue  # it was only stored, or it is about to start
        first = run[0]
        if first["info"]["id"] > after_id and _is_prompt(first) and not (_is_labelled(first) or _is_steer(first)):
            texts = (part["text"] for part in first["parts"] if part["type"] == "text")
            yield first["info"]["id"], _text(first) or "\n\n".join(texts)


def answered_prompts(run: Sequence[Json]) -> set[str]:
    """The ids of those that the model has been given: a step names only the newest prompt before it."""
    stored_at = {m["info"]["id"]: m["info"]["time"]["created"] for m in run if _is_prompt(m)}
    newest = max((stored_at.get(m["info"]["parentID"], 0) for m in run if is_answer(m)), default=0)
    return {prompt_id for prompt_id, at in stored_at.items() if at <= newest}


def has_begun(run: Sequence[Json]) -> bool:
    return any(map(_is_assistant, run))


def last_step(run: Sequence[Json]) -> Json:
    """Its `info`. The run must have begun."""
    return dict(next(filter(_is_assistant, reversed(run)))["info"])


def is_part_of_a_compaction(message: Json) -> bool:
    return message["info"].get("summary") is True or any(part["type"] == "compaction" for part in message["parts"])


def _by_run(messages: list[Json]) -> list[list[Json]]:
    """Split the messages at each prompt that did not join the run before it, and is not compaction's own."""
    runs = [messages[:1]]
    for number, message in enumerate(messages[1:], 1):
        is_new = _is_prompt(message) and not _continues_compaction(runs[-1])
        if is_new and (_is_labelled(message) or _had_ended(runs[-1], message, messages[number:])):
            runs.append([])
        runs[-1].append(message)
    return runs


def _continues_compaction(run: list[Json]) -> bool:
    """After a compaction that it began itself, OpenCode adds a prompt to go on."""
    if len(run) < 2 or run[-1]["info"].get("summary") is not True or run[-1]["info"].get("error"):
        return False
    return any(part["type"] == "compaction" and part.get("auto") for part in run[-2]["parts"])


def _had_ended(run: list[Json], prompt: Json, later: list[Json]) -> bool:
    last = next(filter(_is_assistant, reversed(run)), None)
    if last is None:
        waited_ms = prompt["info"]["time"]["created"] - run[-1]["info"]["time"]["created"]
        return waited_ms > STARTS_WITHIN_MS and not _is_steer(prompt)  # steers wait together for a step to end
    info = last["info"]
    if info.get("error"):
        return True
    if not info["time"].get("completed"):
        return any(map(_is_assistant, later))  # steps do not overlap, so this one was killed
    errors = (part["state"].get("error", "") for part in _tool_parts(last))
    was_declined = any(_is_rejection(error) and "following feedback" not in error for error in errors)
    return was_declined or _is_final(last) or not info.get("finish")


def is_using_a_tool(messages: Sequence[Json]) -> bool:
    """`task` only waits for a subagent's model. A call's arguments stream in with no events, so that counts too."""
    parts = (
        part for message in messages if not message["info"]["time"].get("completed") for part in _tool_parts(message)
    )
    calls = ((part["tool"], part["state"]["status"]) for part in parts)
    return any(status == "pending" or (status == "running" and tool != "task") for tool, status in calls)


def subagent_sessions(messages: Sequence[Json]) -> set[str]:
    tasks = (part for message in messages for part in _tool_parts(message) if part["tool"] == "task")
    return {child for part in tasks if (child := part["state"].get("metadata", {}).get("sessionId"))}


def effective(messages: Sequence[Json]) -> Choices:
    info = next((message["info"] for message in reversed(messages) if is_answer(message)), None)
    return Choices(f"{info['providerID']}/{info['modelID']}", info.get("variant"), info["agent"]) if info else Choices()


def last_finished_step(messages: Sequence[Json]) -> str | None:
    """The newest message before which nothing need be read again: it is complete, and no reply precedes it."""
    found = None
    for message in filter(is_answer, messages):
        if _is_final(message) or not message["info"]["time"].get("completed"):
            break
        if not _only_keeps_books(message):
            found = message["info"]["id"]
    return found


def conclude(messages: Sequence[Json]) -> Observation:
    """Where a prompt stands, given its messages and a session that is not busy."""
    assistants = list(filter(_is_assistant, messages))
    if not assistants:
        return Observation(Progress.LOST)
    newest, answers = assistants[-1]["info"], list(filter(is_answer, assistants))
    error = newest.get("error")
    if error and _is_rejection(str(error.get("data"))):  # a rejected doom_loop
        return Observation(Progress.DECLINED)
    if error and error["name"] != "MessageAbortedError":
        return Observation(Progress.ENDED, error=describe(error))
    if answers and _is_final(answers[-1]):
        # Compaction can follow one final answer and draw out another. The first is usually the one that matters.
        finals = [number for number, message in enumerate(answers) if _is_final(message)]
        texts = (_text(answers[number]) or _text_before_bookkeeping(answers[:number]) for number in finals)
        is_truncated = any(answers[number]["info"]["finish"] == "length" for number in finals)
        return Observation(Progress.ENDED, "\n\n".join(filter(None, texts)), is_truncated=is_truncated)
    was_rejected = any(_is_rejection(part["state"].get("error", "")) for part in _tool_parts(assistants[-1]))
    is_whole = newest["time"].get("completed") and not error
    return Observation(Progress.DECLINED if was_rejected and is_whole else Progress.INTERRUPTED)


def _text_before_bookkeeping(steps: Sequence[Json]) -> str:
    """A model may write its answer, tick off its to-do list, and have nothing to add."""
    closing = list(takewhile(_only_keeps_books, reversed(steps)))
    return "\n\n".join(filter(None, map(_text, reversed(closing))))


def _only_keeps_books(message: Json) -> bool:
    tools = [part["tool"] for part in _tool_parts(message)]
    return bool(tools) and all(tool in _BOOKKEEPING for tool in tools)


def _is_prompt(message: Json) -> bool:
    """The message that resets a session's rules has no parts."""
    return message["info"]["role"] == "user" and any(part["type"] != "compaction" for part in message["parts"])


def _is_labelled(message: Json) -> bool:
    return any(part.get("text", "").startswith(LABEL_START) for part in message["parts"][:1])


def _is_steer(message: Json) -> bool:
    return any(part.get("metadata") == STEER_MARK for part in message["parts"][:1])


def _is_assistant(message: Json) -> bool:
    return bool(message["info"]["role"] == "assistant")


def is_answer(message: Json) -> bool:
    return _is_assistant(message) and not message["info"].get("summary")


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
