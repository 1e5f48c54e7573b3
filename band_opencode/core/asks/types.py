"""What OpenCode asks a person, and what can be answered."""

from dataclasses import dataclass
from typing import Literal

Decision = Literal["once", "always", "reject"]
# A fact that decides an ask before the approval mode does.
AutoRule = Literal["own_tool", "allowed_subagent", "foreign_session", "file_reference", "freer_subagent"]


@dataclass(frozen=True, slots=True)
class Permission:
    id: str
    name: str  # OpenCode's name for it: bash, edit, task, doom_loop…
    patterns: tuple[str, ...] = ()
    always: tuple[str, ...] = ()  # what an `always` would cover
    detail: str = ""  # the command, the diff or the arguments
    by_subagent: bool = False
    auto_rule: AutoRule | None = None
    place: str = ""  # where a command would run, if it names a directory

    @property
    def subject(self) -> str:
        """What it is about. A command's patterns leave out some of the line, such as a redirection."""
        return self.detail if self.name == "bash" and self.detail else "; ".join(self.patterns)


@dataclass(frozen=True, slots=True)
class Option:
    label: str
    description: str = ""


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    options: tuple[Option, ...] = ()
    multiple: bool = False

    def read(self, reply: str) -> tuple[str, ...]:
        """Option numbers and labels become labels. Anything else is passed on as it was written."""
        labels = {option.label.casefold(): option.label for option in self.options}
        labels = {str(number): option.label for number, option in enumerate(self.options, 1)} | labels
        picks = [pick.strip().casefold() for pick in (reply.split(",") if self.multiple else [reply])]
        return tuple(labels[pick] for pick in picks) if all(pick in labels for pick in picks) else (reply.strip(),)


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    queries: tuple[Query, ...]


Ask = Permission | Question


@dataclass(frozen=True, slots=True)
class PermissionAnswer:
    """The answer to a permission."""

    ask_id: str
    decision: Decision
    feedback: str = ""


@dataclass(frozen=True, slots=True)
class QuestionAnswer:
    """The answer to a question: one tuple for each of its queries."""

    ask_id: str
    answers: tuple[tuple[str, ...], ...]


Answer = PermissionAnswer | QuestionAnswer
