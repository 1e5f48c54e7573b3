"""OpenCode's errors in words for a room: the cause and the remedy, without traces, URLs or headers."""

import re
from typing import Any

from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import code, shorten

_LOGIN = "The operator should run `opencode auth login` on the host."
_KNOWN = {
    "ContextOverflowError": "The conversation no longer fits the model's context. Try `/compact`, or `/new`.",
    "ContentFilterError": "The provider's content filter blocked the answer. Try rephrasing the request.",
    "MessageOutputLengthError": "The answer ran past the model's output limit. Ask for a shorter one.",
}


def plain(detail: str) -> str:
    first_line = detail.strip()[:2000].partition("\n")[0]
    return shorten(re.sub(r"\w+://\S+", "[address]", first_line), 300).rstrip(". ")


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
        text = f"The model's provider refused the login. {_LOGIN}"  # its own words may quote the key
    elif name == "APIError":
        text = f"The model's provider failed: {detail}. Try again, or choose another `/model`."
    elif re.search("model ?not ?found|no providers|no models", detail, re.IGNORECASE):
        text = f"OpenCode has no such model ({detail}). Choose one from `/models`. If there are none: {_LOGIN}"
    else:
        text = f"OpenCode failed: {detail}. Try again; `/new` starts afresh."
    return Problem(text, str(status) if status else None)
