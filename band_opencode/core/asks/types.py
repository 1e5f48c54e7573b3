"""What OpenCode asks a person, and what can be answered."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

Decision = Literal["once", "always", "reject"]
# A fact that decides an ask before the approval mode does.
AutoRule = Literal[
    "own_tool",
    "allowed_subagent",
    "foreign_session",
    "file_reference",
    "freer_subagent",
    "background_subagent",
    "denied_to_subagent",
]
# What a permission is for, since its name is the runtime's business. "unchecked_subagent" is any subagent:
# the value is stored, so it has kept its name.
Topic = Literal["command", "edit", "read", "outside", "unchecked_subagent", "repetition", "other"]


@dataclass(frozen=True, slots=True)
class Permission:
    id: str
    name: str  # OpenCode's name for it
    patterns: tuple[str, ...] = ()
    always: tuple[str, ...] = ()  # what an `always` would cover
    detail: str = ""  # the command, the diff or the arguments
    by_subagent: bool = False
    auto_rule: AutoRule | None = None
    place: str = ""  # where a command would run, if it names a directory
    topic: Topic = "other"
    kind: Literal["permission"] = "permission"

    @property
    def subject(self) -> str:
        """What it is about. A command's patterns leave out some of the line, such as a redirection."""
        return self.detail if self.topic == "command" and self.detail else "; ".join(self.patterns)

    @property
    def title(self) -> str:
        return f"{self.name}: {self.subject}"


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
    kind: Literal["question"] = "question"

    @property
    def title(self) -> str:
        return "question: " + " ".join(query.text for query in self.queries)


Ask = Annotated[Permission | Question, Field(discriminator="kind")]


@dataclass(frozen=True, slots=True)
class PermissionAnswer:
    ask_id: str
    decision: Decision
    feedback: str = ""
    kind: Literal["permission"] = "permission"


@dataclass(frozen=True, slots=True)
class QuestionAnswer:
    """One tuple for each of the question's queries."""

    ask_id: str
    answers: tuple[tuple[str, ...], ...]
    kind: Literal["question"] = "question"


Answer = Annotated[PermissionAnswer | QuestionAnswer, Field(discriminator="kind")]
