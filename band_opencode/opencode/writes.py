"""Which files a step's tool calls wrote, as far as the calls themselves say."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator

from band_opencode.core.model.observations import Activity, FilesChanged, ToolUse

# Any other tool, such as an MCP server's, may write where it likes.
_READ_ONLY_TOOLS = ("read", "glob", "grep", "list", "question", "skill", "todoread", "webfetch", "websearch")
_WRITE_EACH_ARGUMENT = ("touch", "rm", "mv", "tee")
_HERE_DOCUMENT = re.compile(r"""<<-? ?(['"]?)(\w+)\1([^\n]*)\n.*?^\t*\2$""", re.DOTALL | re.MULTILINE)


def of(activities: Iterable[Activity], directory: str) -> tuple[frozenset[str], bool]:
    """The absolute paths that they name as written, and whether they may have written others."""
    named: list[str] = []
    may_write_more = False
    for done in activities:
        if isinstance(done, FilesChanged):
            named += done.paths
        elif isinstance(done, ToolUse) and not (done.was_declined or done.is_ours or done.name in _READ_ONLY_TOOLS):
            may_write_more |= done.kind in ("command", "other")
            workdir = str(done.arguments.get("workdir") or "")
            named += (posixpath.join(workdir, path) for path in _targets(done.command))
    return frozenset(posixpath.normpath(posixpath.join(directory, path)) for path in named), may_write_more


def _targets(line: str) -> Iterator[str]:
    """Only the plainest ways to write a file. To miss one is safe: `/undo` then asks."""
    for program, *words in _commands(line):
        if program in ("cd", "pushd"):
            return
        arguments = []
        for before, word in zip([program, *words], words, strict=False):
            if before in (">", ">>", "&>"):
                yield word
            elif before != "<" and not word.startswith(("-", ">", "<")):
                arguments.append(word)
        if program in _WRITE_EACH_ARGUMENT or (program == "sed" and "-i" in words):
            yield from arguments
        elif program == "cp":
            yield from arguments[-1:]


def _commands(line: str) -> list[list[str]]:
    lexer = shlex.shlex(_HERE_DOCUMENT.sub(r"\3", line), posix=True, punctuation_chars="();|&<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.strip("();|&\n"):
                commands[-1].append(word)
            else:
                commands.append([])
    except ValueError:  # a quote that does not end
        return []
    return [command for command in commands if command]
