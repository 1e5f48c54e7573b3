"""The steps that a scripted model plays, and the request that they answer."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

MARKER = re.compile(r"\[script \d+\]")
# Scripts are written for OpenCode 1. OpenCode 2 has other names for these tools and arguments.
_NEW_TOOL_NAMES = {"bash": "shell", "task": "subagent"}
_NEW_ARGUMENT_NAMES = {"filePath": "path", "subagent_type": "agent", "task_id": "sessionID"}


@dataclass(frozen=True)
class ModelRequest:
    """One call that OpenCode made to the model."""

    session_id: str
    model: str
    system: str = field(repr=False)
    user_text: str
    messages: list[dict[str, Any]] = field(repr=False)
    tools: list[str]
    tool_results: list[str]
    marker: str | None
    position: int  # how many answers the model has given since the marker
    body: dict[str, Any] = field(repr=False)
    at: float

    @classmethod
    def parse(cls, body: dict[str, Any], session_id: str) -> Self:
        messages = body["messages"]
        marker, since_marker = None, messages
        for index, message in enumerate(messages):
            if message["role"] == "user" and (found := MARKER.findall(_text(message))):
                marker, since_marker = found[-1], messages[index + 1 :]
        return cls(
            session_id=session_id,
            model=body["model"],
            system="\n".join(_texts(messages, "system")),
            user_text="".join(_texts(messages, "user")[-1:]),
            messages=messages,
            tools=[tool["function"]["name"] for tool in body.get("tools", [])],
            tool_results=_texts(since_marker, "tool"),
            marker=marker,
            position=len(_texts(since_marker, "assistant")),
            body=body,
            at=time.monotonic(),
        )

    def as_offered(self, call: "Call") -> tuple[str, dict[str, Any]]:
        """The name and the arguments that the OpenCode which sent this request expects."""
        if not {"shell", "execute"}.intersection(self.tools):
            return self.offered_name(call.tool), call.args
        arguments = {_NEW_ARGUMENT_NAMES.get(key, key): value for key, value in call.args.items()}
        if call.tool == "bash":
            arguments.pop("description", None)
        return self.offered_name(_NEW_TOOL_NAMES.get(call.tool, call.tool)), arguments

    def offered_name(self, tool: str) -> str:
        """The offered tool that `tool` stands for: MCP tools are offered with their server's name in front."""
        if tool in self.tools:
            return tool
        return next((name for name in self.tools if name.endswith(f"_{tool}")), tool)


@dataclass(frozen=True)
class Say:
    """Stream `text` word by word, after `reasoning` if there is any."""

    text: str
    reasoning: str | None = None
    finish: str = "stop"
    pause_s: float = 0  # before each word, while the stream carries only a ping


@dataclass(frozen=True)
class Call:
    """Call a tool, after saying `text` if there is any."""

    tool: str
    args: dict[str, Any]
    text: str | None = None


class Calls:
    """Call several tools in one response."""

    def __init__(self, *calls: Call) -> None:
        self.calls = calls


@dataclass
class Fail:
    """Answer with an HTTP error: always, or `times` times in each session, after which the next step answers."""

    status: int
    message: str
    times: int | None = None
    retry_after: float | None = None
    _attempts: Counter[str] = field(default_factory=Counter, init=False, repr=False)

    def strikes(self, session_id: str) -> bool:
        self._attempts[session_id] += 1
        return self.times is None or self._attempts[session_id] <= self.times


class Gate:
    """Hold the response until `open()`, then answer with `step` or, without one, with the next step."""

    def __init__(self, step: "Step | None" = None) -> None:
        self.step = step
        self.reached = 0
        self._opened = asyncio.Event()

    def open(self) -> None:
        self._opened.set()

    async def wait(self) -> None:
        await self._opened.wait()


Answer: TypeAlias = Say | Call | Calls | Fail
Step: TypeAlias = Answer | Gate | Callable[[ModelRequest], "Step"]


def steps_left(steps: Sequence[Step], answered: int) -> Sequence[Step]:
    """What remains of a script once the model has given `answered` answers."""
    for index, step in enumerate(steps):
        if answered == 0:
            return steps[index:]
        if not _only_delays(step):
            answered -= 1
    return ()


def _only_delays(step: Step | None) -> bool:
    if isinstance(step, Gate):
        return step.step is None or _only_delays(step.step)
    return isinstance(step, Fail) and step.times is not None


def _texts(messages: list[dict[str, Any]], role: str) -> list[str]:
    return [_text(message) for message in messages if message["role"] == role]


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")
