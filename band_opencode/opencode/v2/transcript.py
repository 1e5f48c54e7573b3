"""Reads OpenCode's stored messages: which belong to one prompt's run, and where that run stands.

A session is a list of inputs (`user`, and OpenCode's own `synthetic`), steps (`assistant`) and markers such as `idle`.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Observation, Progress, Retry
from band_opencode.core.output.text import plain
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v2.failures import describe

OURS = {"band_opencode": True}  # the metadata of our sessions and inputs
DECLINED = "The user declined this tool call"

_BOOKKEEPING = ("todowrite", "todoread")


def steps(messages: Sequence[Json]) -> list[Json]:
    return [message for message in messages if message["type"] == "assistant"]


def tool_calls(step: Json) -> list[Json]:
    return [part for part in step["content"] if part["type"] == "tool"]


def is_ours(message: Json) -> bool:
    return OURS.items() <= (message.get("metadata") or {}).items()


def runs(messages: Sequence[Json]) -> list[list[Json]]:
    """Split the messages at each input that did not join the run before it."""
    found: list[list[Json]] = [[]]
    for message in messages:
        if message["type"] in ("user", "synthetic") and _had_ended(found[-1], message):
            found.append([])
        found[-1].append(message)
    return found


def _had_ended(run: Sequence[Json], next_input: Json) -> bool:
    if has_gone_idle(run):
        return True
    if not (last := next(reversed(steps(run)), None)):
        return False
    if next_input["type"] == "synthetic":  # with one, OpenCode has the model go on after an error or its output limit
        return is_final(last) and last["finish"] != "length"
    return is_final(last) or "error" in last or not last["time"].get("completed")


def has_gone_idle(run: Sequence[Json]) -> bool:
    return any(message["type"] == "idle" for message in run)


def foreign_prompts(messages: Sequence[Json], after_id: str) -> Iterator[tuple[str, str]]:
    """The id and text of each later run that we did not start, oldest first."""
    for run in runs(messages):
        prompts = [message for message in run if message["type"] == "user"]
        if any(map(is_ours, prompts)) or (prompts and prompts[0]["id"] <= after_id):
            continue
        if prompts:
            yield prompts[0]["id"], prompts[0]["text"]
        elif run and run[0]["type"] == "synthetic" and (made := steps(run)) and made[0]["id"] > after_id:
            # The news that a background command has ended got its id when the command began, so it sorts too early.
            yield made[0]["id"], run[0]["text"]


def is_final(step: Json) -> bool:
    is_whole = step["time"].get("completed") and "error" not in step
    calls_tools = any(not call.get("executed") for call in tool_calls(step))  # `executed` by the provider itself
    return bool(is_whole) and step.get("finish") not in (None, "tool-calls") and not calls_tools


def last_finished_step(run: Sequence[Json]) -> str | None:
    """The newest step before which nothing need be read again: it is complete, and no reply precedes it."""
    finished = takewhile(lambda step: step["time"].get("completed") and not is_final(step), steps(run))
    return next((step["id"] for step in reversed(list(finished)) if not _only_keeps_books(step)), None)


def is_using_a_tool(messages: Sequence[Json]) -> bool:
    """`subagent` only waits for another model."""
    unfinished = (step for step in steps(messages) if not step["time"].get("completed"))
    calls = (call for step in unfinished for call in tool_calls(step))
    return any(call["state"]["status"] == "running" and call["name"] != "subagent" for call in calls)


def retry(messages: Sequence[Json]) -> Retry | None:
    for step in steps(messages):
        if (planned := step.get("retry")) and not step["time"].get("completed") and not step["content"]:
            # OpenCode counts the first call as an attempt.
            return Retry(planned["attempt"] - 1, plain(planned["error"]["message"]), planned["at"] / 1000)
    return None


def subagent_sessions(messages: Sequence[Json]) -> set[str]:
    calls = (call for step in steps(messages) for call in tool_calls(step) if call["name"] == "subagent")
    return {child for call in calls if (child := call["state"].get("metadata", {}).get("sessionID"))}


def effective(run: Sequence[Json]) -> Choices:
    if not (step := next(reversed(steps(run)), None)):
        return Choices()
    model = step["model"]
    return Choices(f"{model['providerID']}/{model['id']}", variant_of(model), step["agent"])


def variant_of(model: Json) -> str | None:
    return None if model.get("variant") == "default" else model.get("variant")


def conclude(run: Sequence[Json]) -> Observation:
    """Where a run stands that is no longer going on."""
    made, idle = steps(run), next((message for message in run if message["type"] == "idle"), {})
    last = made[-1] if made else {}
    if (error := idle.get("error") or last.get("error")) and error["type"] != "aborted":
        return Observation(Progress.ENDED, error=describe(error))
    if last and is_final(last):
        finals = [number for number, step in enumerate(made) if is_final(step)]  # all but the last were cut short
        texts = (_text(made[number]) or _text_before_bookkeeping(made[:number]) for number in finals)
        return Observation(Progress.ENDED, "\n\n".join(filter(None, texts)), is_truncated=last["finish"] == "length")
    errors = [call["state"].get("error", {}).get("message") for call in tool_calls(last)] if last else []
    if DECLINED in errors:
        return Observation(Progress.DECLINED)
    return Observation(Progress.INTERRUPTED, was_aborted=idle.get("outcome") == "interrupted")  # a shutdown leaves none


def _text_before_bookkeeping(earlier: Sequence[Json]) -> str:
    """A model may write its answer, tick off its to-do list, and have nothing to add."""
    closing = list(takewhile(_only_keeps_books, reversed(earlier)))
    return "\n\n".join(filter(None, map(_text, reversed(closing))))


def _only_keeps_books(step: Json) -> bool:
    calls = tool_calls(step)
    return bool(calls) and all(call["name"] in _BOOKKEEPING for call in calls)


def _text(step: Json) -> str:
    return "\n\n".join(part["text"].strip("\n") for part in step["content"] if part["type"] == "text").rstrip()
