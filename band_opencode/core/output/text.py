"""Fitting text to a chat room: quoting, shortening and splitting."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

_FENCE = re.compile(r"^ {0,3}(`{3,20}|~{3,20})([^\n`]{0,40})$", re.MULTILINE)
_FENCE_ALLOWANCE = 100


def is_visible(text: str) -> bool:
    """Band refuses content without a letter, number, punctuation mark or symbol."""
    return any(unicodedata.category(character)[0] in "LNPS" for character in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def beginning(text: str, limit: int) -> str:
    """For the model, which is told how much is missing."""
    excess = len(text) - limit
    return text if excess <= 0 else f"{text[:limit]}\n[{excess:,} more characters were left out]"


def one_line(text: str, limit: int = 60) -> str:
    return shorten(" ".join(text.split(maxsplit=limit)[:limit]), limit)


def plain(detail: str) -> str:
    """A program's error, fit for a sentence: its first line, without addresses."""
    first_line = detail.strip()[:2000].partition("\n")[0]
    return shorten(re.sub(r"\w+://\S+", "[address]", first_line), 300).rstrip(". ")


def spelled_out(text: str) -> str:
    """Spell out characters that could hide or reorder what a person is asked to approve."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def code(text: str, limit: int = 120) -> str:
    return "`" + spelled_out(one_line(text, limit)).replace("`", "'") + "`"


def code_block(text: str, language: str = "", limit: int = 6000) -> str:
    """A block that its content cannot close, and that says how much was left out."""
    shown = spelled_out(text[:limit]).replace("@[[", "@\\x5b[").rstrip("\n")  # Band would draw @[[id]] as a name
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    block = f"{fence}{language}\n{shown}\n{fence}"
    return block if len(text) <= limit else f"{block}\n**{len(text) - limit:,} more characters are not shown.**"


def listing(items: Sequence[str], total: int | None = None) -> str:
    more = (total or len(items)) - len(items)
    return ", ".join(items) + (f" and {more} more" if more else "")


def path_listing(paths: Sequence[str], most: int, limit: int = 120) -> str:
    return listing([code(path, limit) for path in paths[:most]], total=len(paths))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 0):.0f} s"
    if seconds >= 48 * 3600:
        return f"{seconds / 86_400:.0f} days"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(filter(None, [f"{hours} h" if hours else "", f"{minutes} min" if minutes else ""]))


def split(text: str, limit: int) -> Iterator[str]:
    """Pieces of at most `limit` characters, cut between paragraphs, lines or words where possible.

    A code block that spans a cut is closed and opened again.
    """
    start, reopening = 0, ""
    while len(reopening) + len(text) - start > limit:
        end = _cut(text, start, start + limit - _FENCE_ALLOWANCE)
        piece = reopening + text[start:end]
        yield with_fence_closed(piece)
        fence = _unclosed_fence(piece)
        start, reopening = end, fence[0] + "\n" if fence else ""
    yield reopening + text[start:]


def with_fence_closed(text: str) -> str:
    fence = _unclosed_fence(text)
    return text.removesuffix("\n") + "\n" + fence[1] if fence else text


def _cut(text: str, start: int, end: int) -> int:
    for boundary in ("\n\n", "\n", " "):
        if (found := text.rfind(boundary, (start + end) // 2, end)) >= 0:
            return found + len(boundary)
    return end


def _unclosed_fence(text: str) -> re.Match[str] | None:
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            opening = None
    return opening
