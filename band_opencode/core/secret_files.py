"""Keeps what is in files such as `.env` out of a room.

A file is known by its name, and what is plainly its content is hidden. The values in it that look like secrets are
masked from then on, which covers the ways out that name no file: a wildcard, a variable, the model's own words.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from band_opencode.core.model.observations import ToolUse

HIDDEN = "[hidden: from a file that holds secrets]"
MAX_CHARS_SEARCHED = 64_000
MAX_VALUE_CHARS = 1_000

_NAMES = r"""
    \.env(?:[._-][\w.-]{1,40})? | [\w.-]{1,60}(?<!process)(?<!meta)\.env | \.envrc | \.dev\.vars
  | \.netrc | \.npmrc | \.pypirc | \.pgpass | \.git-credentials | \.aws/credentials
  | (?:secrets?|credentials)\.(?:json|ya?ml|toml) | id_(?:rsa|dsa|ecdsa|ed25519) | [\w.-]{1,60}\.(?:pem|key|tfvars)
"""
_FILE = rf"(?<![\w.-])(?:{_NAMES})(?<!example)(?<!sample)(?<!template)(?<!\.dist)(?![\w./-])"
_NAMED = re.compile(_FILE, re.VERBOSE)
_AT_THE_END = re.compile(rf"{_FILE}(?:~|[ ]copy)?$", re.VERBOSE)  # as editors and file managers name a copy
# `grep -r` starts each match with its file. OpenCode's own search puts the file on a line above its matches.
_MATCHES = re.compile(
    rf"^(\S{{0,300}}?{_FILE}:)((?:\n[ ][ ]Line[ ].*)+|.+)",
    re.VERBOSE | re.MULTILINE,
)
_PATH_ARGUMENTS = ("filePath", "path", "include", "command")
_CONTENT_ARGUMENTS = ("content", "oldString", "newString")
_FILE_HEADING = re.compile(r"diff --git |Index: |\*\*\* (?:Add|Update|Delete) File: ")
_VARIABLE_NAME = re.compile(r"(?:export )?[A-Z][A-Z0-9_]*=(?=[^=\n])")

_SETTING = re.compile(r"""(?<![\w-])([\w-]+)["']?[ \t]*(?:=|:[ \t]|:(?=["']))[ \t]*("[^"\n]*"|'[^'\n]*'|\S+)""")
_SECRET_NAME = re.compile(r"key|token|secret|pass|pwd|credential|salt", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s@]+)@")
_RANDOM_WORD = re.compile(r"(?<![\w+/-])(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])\w[\w+/-]{23,}", re.ASCII)
_ORDINARY = re.compile(r"[a-z]{1,11}|\d+|[./~].*|\w+://.*")  # masking `postgres` or a path would garble the room
# No shell syntax is ever masked, or a file could hide part of a command from those who approve it.
_PLAIN_RUN = re.compile(r"""[^\s<>()`$#'";&|\\]+""")


def is_secret(path: str) -> bool:
    return bool(_AT_THE_END.search(path))


def values_in(content: str) -> Iterator[str]:
    """What looks like a secret in such a file."""
    content = content[:MAX_CHARS_SEARCHED]
    named = [value for name, value in _SETTING.findall(content) if _SECRET_NAME.search(name)]
    for value in (*named, *_URL_PASSWORD.findall(content), *_RANDOM_WORD.findall(content)):
        yield from (run[:MAX_VALUE_CHARS] for run in _PLAIN_RUN.findall(value) if not _ORDINARY.fullmatch(run))


def screened(use: ToolUse) -> tuple[ToolUse, str]:
    """A tool call as a room may see it, and the text in it that came from such a file or goes into one."""
    if use.is_ours:
        return use, ""
    arguments, output, contents = dict(use.arguments), use.output, []
    if isinstance(patch := arguments.get("patchText"), str):
        arguments["patchText"], content = screened_patch(patch)
        contents.append(content)
    if any(_NAMED.search(str(arguments.get(name, ""))) for name in _PATH_ARGUMENTS):
        for name in filter(arguments.__contains__, _CONTENT_ARGUMENTS):
            contents.append(str(arguments[name]))
            arguments[name] = HIDDEN
        if ">" in use.command:  # it may write the file. A command is always shown, with only its secrets masked
            contents.extend(word for word in use.command.split() if "=" in word)
        if output and not use.was_declined:
            contents.append(output)
            output = HIDDEN
    elif output and _NAMED.search(output):
        output, content = screened_patch(output)
        contents += [content, *(found[2] for found in _MATCHES.finditer(output))]
        output = _MATCHES.sub(rf"\1 {HIDDEN}", output)
    return replace(use, arguments=arguments, output=output), "\n".join(contents)


def screened_patch(patch: str) -> tuple[str, str]:
    """A patch in which such files show only the names of their variables, and the lines that were taken out."""
    lines, shown, contents, is_hiding = patch.split("\n"), [], [], False
    for number, line in enumerate(lines):
        if (heading := _heading_at(lines, number)) is not None:
            is_hiding = bool(_NAMED.search(heading))
        elif is_hiding and line.startswith("@@"):
            line = "".join(line.partition(" @@")[:2]) if " @@" in line else "@@"  # a line of the file may follow
        elif is_hiding and line[:1] in ("+", "-", " ") and line[1:].strip():
            contents.append(line[1:])
            name = _VARIABLE_NAME.match(line, 1)
            line = f"{line[0]}{name[0] if name else ''}[hidden]"
        shown.append(line)
    return "\n".join(shown), "\n".join(contents)


def _heading_at(lines: list[str], number: int) -> str | None:
    """The text that names a file, if this line is part of it."""
    if _FILE_HEADING.match(lines[number]):
        return lines[number]
    start = number - 1 if lines[number].startswith("+++ ") else number
    pair = lines[max(start, 0) : start + 2]
    return " ".join(pair) if [line[:4] for line in pair] == ["--- ", "+++ "] else None
