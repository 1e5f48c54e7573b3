"""What a runtime tells a room about its session."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

from band_opencode.core.asks.types import Ask
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.usage import Usage

# What a tool is for, since its name is the runtime's business. "invalid" is a call of a tool that does not exist.
ToolKind = Literal["command", "edit", "subagent", "todo", "invalid", "other"]


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A tool call that has started. Our own tools go by their bare names."""

    id: str
    call_id: str
    name: str
    arguments: Mapping[str, Any]
    is_ours: bool = False
    output: str | None = None  # None while it runs
    failed: bool = False
    kind: ToolKind = "other"
    step_id: str = ""  # of the model call that made it; later calls sort later
    command: str = ""  # the shell line, if its kind is "command"
    was_declined: bool = False  # it failed because it was not allowed, so it never ran
    by_subagent: bool = False  # then it is accounted for, but not narrated


@dataclass(frozen=True, slots=True)
class Thought:
    id: str
    text: str


@dataclass(frozen=True, slots=True)
class Step:
    """One finished model call."""

    id: str
    usage: Usage
    is_final: bool = False  # the model called no tool, so the turn is about to end
    by_subagent: bool = False


@dataclass(frozen=True, slots=True)
class FilesChanged:
    paths: tuple[str, ...]  # relative to the session's directory, if they are inside it


Activity = ToolUse | Thought | Step | FilesChanged


class Progress(Enum):
    BUSY = auto()
    ENDED = auto()  # with text, an error, or neither
    DECLINED = auto()  # OpenCode ended the run because an ask was rejected
    INTERRUPTED = auto()  # started, and stopped short of an end
    LOST = auto()  # not started


@dataclass(frozen=True, slots=True)
class Retry:
    attempt: int
    reason: str
    next_at: float


@dataclass(frozen=True, slots=True)
class Observation:
    """Where one prompt stands, read from what OpenCode has stored."""

    progress: Progress
    text: str = ""
    error: Problem | None = None
    asks: tuple[Ask, ...] = ()
    retry: Retry | None = None
    activity: tuple[Activity, ...] = ()
    effective: Choices = field(default_factory=Choices)
    context_limit: int | None = None
    joined_prompt_ids: tuple[str, ...] = ()  # other prompts that the model has been given in this one's run
    next_prompt_id: str | None = None  # for `steer`, if the runtime can and the run has begun
    was_aborted: bool = False  # INTERRUPTED on someone's word, and not by OpenCode's end or reload
    is_truncated: bool = False  # the text stops at the model's output limit
    quiet_s: float = 0.0  # since the model last made progress; 0 while a tool runs or an ask is open
    is_watched: bool = False  # the runtime sends a `Hint` within 10 s of a change in the asks, events or no events


@dataclass(frozen=True, slots=True)
class FileChange:
    path: str
    patch: str
    additions: int
    deletions: int
