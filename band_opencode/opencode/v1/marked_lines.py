"""Our plugin puts a command that does nothing before some shell lines, so that OpenCode asks. Nobody is shown it."""

from band_opencode.opencode.process.plugin import MARK, MARK_ALWAYS, MARK_PATTERN
from band_opencode.opencode.protocol import Json


def unmarked(arguments: Json) -> Json:
    """A tool call's arguments, or an ask's metadata, with the line as the model wrote it."""
    command = arguments.get("command")
    return arguments | {"command": command.removeprefix(MARK)} if isinstance(command, str) else arguments


def unmarked_ask(ask: Json) -> Json:
    metadata = ask.get("metadata") or {}
    if not str(metadata.get("command")).startswith(MARK):
        return ask
    return ask | {
        "metadata": unmarked(metadata),
        "patterns": [pattern for pattern in ask["patterns"] if pattern != MARK_PATTERN],
        "always": [pattern for pattern in ask["always"] if pattern != MARK_ALWAYS],
    }
