"""What a room has allowed for good, and which requests that covers."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from band_opencode.core.asks.types import Permission
from band_opencode.core.model.chat import Person


@dataclass(frozen=True, slots=True)
class Grant:
    name: str
    pattern: str
    granted_by: Person | None = None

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


def grants_for(ask: Permission, by: Person | None = None) -> list[Grant]:
    """What an `always` would grant: nothing, unless that covers this very request."""
    grants = [Grant(ask.name, pattern, by) for pattern in ask.always]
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
