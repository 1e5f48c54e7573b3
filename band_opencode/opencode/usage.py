"""Tokens and cost, which both versions of OpenCode record in the same way."""

from band_opencode.core.model.usage import Usage
from band_opencode.opencode.protocol import Json


def usage(record: Json) -> Usage:
    if not (tokens := record.get("tokens")):
        return Usage()
    return Usage(
        int(tokens["input"]),
        int(tokens["output"] + tokens["reasoning"]),
        int(tokens["cache"]["read"]),
        int(tokens["cache"]["write"]),
        float(record.get("cost") or 0),
    )
