"""A project's own commands and skills. We fill in their templates, because OpenCode would run what they hold."""

import re
from dataclasses import dataclass

_INVOCATION = re.compile(r"/([\w][\w.:/-]{0,100})(?:\s+(.*))?", re.DOTALL)
_PLACEHOLDER = re.compile(r"\$ARGUMENTS|\$([1-9][0-9]?)")
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_NOT_EXPANDED = (
    "No !`command` in these instructions has been run, and no @file has been read. Use your tools for those you need."
)


@dataclass(frozen=True, slots=True)
class ProjectCommand:
    description: str
    template: str

    def render(self, arguments: str) -> str:
        """`$1`, `$2`… are words, the last of which takes the rest. Without placeholders, the arguments follow."""
        words = ["".join(groups) for groups in _WORD.findall(arguments)]
        placeholders = _PLACEHOLDER.findall(self.template)
        last = max(map(int, filter(None, placeholders)), default=0)

        def value(placeholder: re.Match[str]) -> str:
            if not placeholder[1]:
                return arguments
            index = int(placeholder[1]) - 1
            return " ".join(words[index:] if index + 1 == last else words[index : index + 1])

        parts = [_PLACEHOLDER.sub(value, self.template).strip(), "" if placeholders else arguments]
        if re.search(r"!`|(?<!\w)@[\w./~]", self.template):
            parts.append(_NOT_EXPANDED)
        return "\n\n".join(filter(None, parts))


def split_invocation(text: str) -> tuple[str, str] | None:
    """The name and the arguments, if the text has the form of a command. People copy one with its backticks."""
    found = _INVOCATION.fullmatch(re.sub(r"\A`(/[^`]*)`", r"\1", text))
    return (found[1].lower(), (found[2] or "").strip()) if found else None
