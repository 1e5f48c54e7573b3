"""What OpenCode asks a person, what can be answered, and what a room has allowed for good."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

Decision = Literal["once", "always", "reject"]
# A fact that decides an ask before the approval mode does.
Standing = Literal["own_tool", "allowed_subagent", "foreign_session", "file_reference", "freer_subagent"]


@dataclass(frozen=True, slots=True)
class Permission:
    id: str
    name: str  # OpenCode's name for it: bash, edit, task, doom_loop…
    patterns: tuple[str, ...] = ()
    always: tuple[str, ...] = ()  # what an `always` would cover
    detail: str = ""  # the command, the diff or the arguments
    by_subagent: bool = False
    standing: Standing | None = None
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
class Verdict:
    """The answer to a permission."""

    ask_id: str
    decision: Decision
    feedback: str = ""


@dataclass(frozen=True, slots=True)
class Response:
    """The answer to a question: one tuple for each of its queries."""

    ask_id: str
    answers: tuple[tuple[str, ...], ...]


Answer = Verdict | Response


@dataclass(frozen=True, slots=True)
class Grant:
    name: str
    pattern: str

    def covers(self, name: str, subject: str) -> bool:
        if name == self.name == "bash":  # the model wrote the command's name, so a wildcard in it is only text
            return subject == self.pattern or f"{subject} ".startswith(self.pattern.removesuffix(" *") + " ")
        return name == self.name and matches(subject, self.pattern)


def matches(subject: str, pattern: str) -> bool:
    """OpenCode's wildcards: only `*` and `?` are special, and `git *` also matches a bare `git`."""
    pattern = pattern.replace("[", "[[]")
    return fnmatchcase(subject, pattern) or fnmatchcase(subject, pattern.removesuffix(" *"))


def is_granted(ask: Permission, grants: list[Grant]) -> bool:
    """A compound command has one pattern for each part, and needs them all."""
    return _is_grantable(ask) and all(any(grant.covers(ask.name, part) for grant in grants) for part in ask.patterns)


def grants_for(ask: Permission) -> list[Grant]:
    """What an `always` would grant: nothing, unless that covers this very request."""
    grants = [Grant(ask.name, pattern) for pattern in ask.always]
    return grants if is_granted(ask, grants) else []


_INERT = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.|\$\w)*"|\\.|\$\w""", re.DOTALL)
_HARMLESS_REDIRECTION = re.compile(r"(?:>&[12]|&?>>? ?/dev/null)(?![^ \t\n;&|])")


def _is_grantable(ask: Permission) -> bool:
    """A shell line must be nothing but the commands that its patterns list.

    Otherwise `echo *` would cover `echo a && echo b > file`, and `export PATH=.; echo a`.
    """
    if ask.name != "bash" or not ask.patterns:
        return bool(ask.patterns)
    line = _HARMLESS_REDIRECTION.sub("", _INERT.sub(".", ask.subject))
    if re.search(r"""[<>()`$#'"]""", line):
        return False
    return _command_names(line) <= {"cd", *_command_names(_INERT.sub(".", ";".join(ask.patterns)))}


def _command_names(line: str) -> set[str]:
    return {command.split()[0] for command in re.split(r"[;&|\n]", line) if command.strip()}


@dataclass(frozen=True, slots=True)
class Ruling:
    """A chat message that reads as `approve`, `always` or `reject`."""

    decision: Decision
    number: int | None
    reason: str
    could_be_prose: bool  # "always use tabs", "reject empty input"


_DECISIONS: dict[str, Decision] = {
    "approve": "once",
    "always": "always",
    "approve-session": "always",
    "reject": "reject",
    "decline": "reject",
}
_RULING = re.compile(
    r"(?P<slash>/?)(?P<word>[a-z-]+)(?:[\s:]+#?(?P<number>[0-9]{1,9}))?(?:(?P<gap>[\s.,:;!]+)(?P<reason>.*))?",
    re.IGNORECASE | re.DOTALL,
)


def read_ruling(text: str) -> Ruling | None:
    match = _RULING.fullmatch(text.strip("`"))
    if not match or (decision := _DECISIONS.get(match["word"].lower())) is None:
        return None
    number = int(match["number"]) if match["number"] else None
    reason = (match["reason"] or "").strip()
    is_set_off = match["slash"] or number is not None or not reason or match["gap"].strip()
    return Ruling(decision, number, reason, could_be_prose=not is_set_off)
