"""Tables and values for a terminal."""

from collections.abc import Sequence
from datetime import timedelta


def duration(seconds: float) -> str:
    return str(timedelta(seconds=max(0, round(seconds))))


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def cell(value: object) -> str:
    """Text comes from other people, and must not steer the terminal or reorder a line."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
