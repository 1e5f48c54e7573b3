"""What to say about a key that is wrong. No message repeats its value, which may be a secret."""

import json
import re
from difflib import get_close_matches
from typing import Any

from pydantic_core import ErrorDetails

from band_opencode.settings.sources import Table
from band_opencode.settings.tables import HEADINGS
from band_opencode.settings.values import choices_of

_OTHER_NAMES = {"key": "api_key", "token": "api_key", "dir": "directory", "cwd": "directory", "url": "base_url"}
_COMPLAINTS = {
    "string": "must be text in quotes",
    "float": "must be a number, with no unit",
    "finite": "must be a finite number",
    "int": "must be a whole number",
    "bool": "must be true or false",
    "tuple": 'must be a list, such as ["one", "two"]',
    "frozen": 'must be a list, such as ["one", "two"]',
    "dict": "must be a table, under a heading in single square brackets",
}


def dotted(table: str, key: str) -> str:
    shown = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"{table}.{shown}" if table else shown


def nearest_key(model: type[Table], key: str) -> str | None:
    key = key.lower().replace("-", "_")
    matches = get_close_matches(_OTHER_NAMES.get(key, key), model.model_fields, n=1)
    return matches[0] if matches else None


def unknown_key(model: type[Table], key: str) -> str:
    if key == "password":
        return "is not a setting. Use `password_file` in [opencode], or OPENCODE_SERVER_PASSWORD"
    if key == "model":
        return "is not a setting. Set both `provider_id` and `model_id`"
    home = next((heading for other, heading in HEADINGS.items() if key in other.model_fields), None)
    nearest = nearest_key(model, key)
    if home and nearest != f"{key}s":
        return f"is in the wrong place. Move it to {home}"
    if nearest:
        return f"is not a setting. The nearest is `{nearest}`"
    return f"is not a setting. This table takes: {', '.join(model.model_fields)}"


def wrong_value(key: str, annotation: Any, error: ErrorDetails) -> str:
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "literal_error" if key == "isolation" and error["input"] in ("read_only", "readonly"):
            return (
                'cannot be "read_only", because OpenCode cannot enforce it. '
                'Use "worktree" to keep each room\'s changes on a branch of its own'
            )
        case "literal_error":
            return f"must be {'chosen from' if error['loc'] else 'one of'}: {', '.join(choices_of(annotation))}"
        case kind:
            return _COMPLAINTS.get(kind.split("_")[0]) or error["msg"].replace("Input should", "must")
