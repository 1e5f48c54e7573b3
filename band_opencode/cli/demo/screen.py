"""The room, drawn on a terminal."""

import json
import os
import sys

from rich.console import Console
from rich.text import Text

from band_opencode.core.output.text import one_line, spelled_out
from band_opencode.standins.band import Row

_MARKDOWN_STYLES = {r"\*\*[^*\n]+\*\*": "bold", r"(?<!`)`[^`\n]+`": "cyan", r"(?m)^`{3,}\w*$": "dim"}
_MAIN_ARGUMENTS = ("command", "filePath", "pattern", "path", "url", "description")


class Screen:
    def __init__(self) -> None:
        self._console = Console(soft_wrap=True)

    def note(self, text: str) -> None:
        """The demo's own words."""
        self._print(_markdown(text, "yellow"))

    def output(self, text: str) -> None:
        """What a command printed."""
        self._print(Text(spelled_out(text)))

    def said(self, speaker: str, text: str, style: str = "bold green") -> None:
        self._print(Text.assemble((f"{speaker}> ", style), _markdown(text)))

    def show(self, row: Row) -> None:
        speaker = row.sender.name.lower()
        if row.type == "text":
            files = "".join(f"\n[attached: {file.name}, {len(file.data):,} bytes]" for file in row.attachments)
            self.said(speaker, row.text + files, "bold blue")
        elif row.type == "error":
            self.said(f"{speaker} failed", row.text, "bold red")
        else:
            self._print(Text("  " + spelled_out(_narration(row)), "dim"))

    def _print(self, text: Text) -> None:
        with self._console.capture() as drawn:
            self._console.print(text)
        try:
            print(drawn.get(), end="", flush=True)
        except OSError:  # a closed terminal or pipe must not get in the way of clearing up
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _markdown(text: str, style: str = "") -> Text:
    """Coloured but not rendered, so that a command or a diff is shown exactly as it is."""
    drawn = Text(spelled_out(text), style)
    for pattern, highlight in _MARKDOWN_STYLES.items():
        drawn.highlight_regex(pattern, highlight)
    return drawn


def _narration(row: Row) -> str:
    try:
        event = json.loads(row.text)
        if row.type == "tool_call":
            subject = next((event["args"][key] for key in _MAIN_ARGUMENTS if key in event["args"]), "")
            return f"> {event['name']} {one_line(str(subject), 70)}"
        if row.type == "tool_result":
            output = event["output"]["error"] if event["is_error"] else event["output"]
            return f"< {'failed: ' if event['is_error'] else ''}{one_line(str(output), 70)}"
    except (ValueError, LookupError, TypeError):  # other events are plain text, and a model can post its own
        pass
    return one_line(row.text, 300)
