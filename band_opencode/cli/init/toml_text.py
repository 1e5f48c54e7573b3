"""Values and keys as a config file writes them."""

import json


def as_value(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_key(name: str) -> str:
    return name if name.isascii() and name.replace("-", "_").isidentifier() else as_value(name)
