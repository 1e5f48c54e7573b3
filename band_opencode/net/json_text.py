"""Reads JSON that others have written."""

import json
import re
from typing import Any

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(raw: str | bytes) -> Any:
    """None if it is not JSON. Lone surrogates are replaced, since no database or log can encode them."""
    text = raw if isinstance(raw, str) else raw.decode(errors="replace")
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):
            return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None
    return value
