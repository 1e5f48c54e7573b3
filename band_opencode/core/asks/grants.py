"""What a room has allowed for good, and which requests that covers."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from band_opencode.core.asks.types import Permission, Topic
from band_opencode.core.model.chat import Person

_INERT = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.|\$\w)*"|\\.|\$\w""", re.DOTALL)
_LITERAL = re.compile(r"""'[^']*'|"(?:[^"\\$`]|\\.)*"|\\.""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[$*?\[;&|\n]|\{.*(?:,|\.\.).*\}|(?:^|[\s=:])~", re.DOTALL)
_OUTSIDE = re.compile(r"(?:^|=|^-\w)/|(?:^|[=/])\.\.(?:/|$)")
_GIT_LOOKS = tuple(f"git {name} " for name in ("diff", "log", "show", "blame", "shortlog", "fetch", "ls-remote"))
# With these, git's commands for looking write a file, read any file, or run a program.
_RISKY_OPTIONS = ("--output", "--no-index", "--ext-diff", "--open-files-in-pager", "--upload-pack", "--exec")
_HARMLESS_REDIRECTION = re.compile(r"(?:>&[12]|&?>>? ?/dev/null)(?![^ \t\n;&|])")


@dataclass(frozen=True, slots=True)
class Grant:
    name: str
    pattern: str
    granted_by: Person | None = None
    topic: Topic = "other"

    def covers(self, ask: Permission, subject: str) -> bool:
        if ask.topic != "command" or self.topic != "command":
            return ask.name == self.name and matches(subject, self.pattern)
        # Whoever grants `git diff *` means to allow a look, and `--output` would make that a write to any file.
        return self.covers_plainly(subject) if self.pattern.startswith(_GIT_LOOKS) else self._begins(subject)

    def covers_plainly(self, command: str) -> bool:
        return self._begins(command) and _is_plain(command[len(self.pattern.removesuffix(" *")) :])

    def _begins(self, command: str) -> bool:
        """The model wrote the command's name, so a wildcard in it is only text."""
        return command == self.pattern or f"{command} ".startswith(self.pattern.removesuffix(" *") + " ")


def matches(subject: str, pattern: str) -> bool:
    """OpenCode's wildcards: only `*` and `?` are special, and `git *` also matches a bare `git`."""
    if "*" not in pattern and "?" not in pattern:
        return subject == pattern
    pattern = pattern.replace("[", "[[]")
    return fnmatchcase(subject, pattern) or fnmatchcase(subject, pattern.removesuffix(" *"))


def is_granted(ask: Permission, grants: list[Grant]) -> bool:
    """A compound command has one pattern for each part, and needs them all."""
    return _is_grantable(ask) and all(any(grant.covers(ask, part) for grant in grants) for part in ask.patterns)


def is_allowed(ask: Permission, allowed_commands: Sequence[str]) -> bool:
    """Nobody sees these before they run, so whatever the model adds to the operator's words must be plain."""
    grants = [Grant("", pattern, topic="command") for pattern in allowed_commands]
    return is_granted(ask, grants) and all(any(grant.covers_plainly(part) for grant in grants) for part in ask.patterns)


def _is_plain(arguments: str) -> bool:
    """The shell expands none of them, and none names a path outside the directory or an option of `_RISKY_OPTIONS`."""
    if "\\\n" in arguments or _SHELL_SYNTAX.search(_HARMLESS_REDIRECTION.sub("", _LITERAL.sub("_", arguments))):
        return False
    try:
        words = shlex.split(arguments)
    except ValueError:
        return False
    return not any(_OUTSIDE.search(word) or _is_risky_option(word.partition("=")[0]) for word in words)


def _is_risky_option(name: str) -> bool:
    return len(name) > len("--") and any(option.startswith(name) for option in _RISKY_OPTIONS)  # or its abbreviation


def grants_for(ask: Permission, by: Person | None = None) -> list[Grant]:
    """What an `always` would grant: nothing, unless that covers this very request."""
    grants = [Grant(ask.name, pattern, by, ask.topic) for pattern in ask.always]
    return grants if is_granted(ask, grants) else []


def _is_grantable(ask: Permission) -> bool:
    """A shell line must be nothing but the commands that its patterns list.

    Otherwise `echo *` would cover `echo a && echo b > file`, and `export PATH=.; echo a`.
    """
    if ask.topic != "command" or not ask.patterns:
        return bool(ask.patterns)
    line = _HARMLESS_REDIRECTION.sub("", _INERT.sub(".", ask.subject))
    if re.search(r"""[<>()`$#'"]""", line):
        return False
    return _command_names(line) <= {"cd", *_command_names(_INERT.sub(".", ";".join(ask.patterns)))}


def _command_names(line: str) -> set[str]:
    return {command.split()[0] for command in re.split(r"[;&|\n]", line) if command.strip()}
