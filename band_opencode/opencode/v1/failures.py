"""Puts OpenCode 1's errors into words for a room."""

import re
from typing import Any

from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code, plain
from band_opencode.opencode import wording

_KNOWN = {
    "ContextOverflowError": wording.TOO_LONG,
    "ContentFilterError": wording.FILTERED,
    "MessageOutputLengthError": "The answer ran past the model's output limit. Ask for a shorter one.",
}


def describe_bad_config(data: dict[str, Any]) -> str:
    """OpenCode quotes the file, which may hold keys, so only the place and kind of the mistake are passed on."""
    message = str(data.get("message") or "")
    if issues := data.get("issues"):
        message = f"{'.'.join(map(str, issues[0].get('path', ())))}: {issues[0].get('message')}"
    elif "--- Errors ---" in message:
        message = message.rpartition("--- Errors ---")[2]
    mistake = plain(message.partition(", got ")[0]) or "it cannot be read"
    return (
        f"OpenCode's config {code(str(data.get('path')), 300)} is invalid: {code(mistake, 300)}. Repair that file. "
        "An `opencode serve` that the operator runs must then be restarted, because it remembers the error."
    )


def describe(error: dict[str, Any]) -> Problem:
    name, data = error.get("name", ""), error.get("data") or {}
    status, detail = data.get("statusCode"), plain(str(data.get("message") or name))
    if name in _KNOWN:
        text = _KNOWN[name]
    elif name == "ProviderAuthError" or status in (401, 403):
        text = wording.LOGIN_REFUSED
    elif name == "APIError":
        return wording.provider_failure(detail, status, may_pass=bool(data.get("isRetryable")))
    elif re.search("model ?not ?found|no providers|no models", detail, re.IGNORECASE):
        text = wording.no_such_model(detail)
    else:
        text = wording.opencode_failed(detail)
    return Problem(text, str(status) if status else None)
