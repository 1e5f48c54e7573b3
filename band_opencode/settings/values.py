"""Single values, from the way people type them to the one form that the daemon uses.

No message here repeats the value: it could be a key that was pasted in the wrong place.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin
from urllib.parse import SplitResult, urlsplit

SOCKET_PATH = "/api/v1/socket/websocket"


def choices_of(annotation: Any) -> tuple[str, ...]:
    """The words that a `Literal`, or a list of them, accepts."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for part in get_args(annotation) for choice in choices_of(part))


def tidied(value: Any, annotation: Any) -> Any:
    """Forgive stray spaces, a choice's case and hyphens, and a list typed as one string."""
    kinds = {get_origin(kind) or kind for kind in (annotation, *get_args(annotation))}
    if isinstance(value, bool) and bool not in kinds:
        return [value] if kinds & {int, float} else value  # Pydantic would take `true` for 1
    if kinds & {tuple, frozenset}:
        items = value.split(",") if isinstance(value, str) else value
        if isinstance(items, list):
            return [word for item in items if (word := _tidied_word(item, annotation)) != ""]
    value = _tidied_word(value, annotation)
    return None if value == "" and type(None) in kinds else value


def _tidied_word(value: Any, annotation: Any) -> Any:
    if not isinstance(value, str):
        return value
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if choices_of(annotation) else value.strip()


def matching(pattern: str, complaint: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(complaint)
        return value

    return check


def server_url(value: str) -> str:
    return _split(value, ("http", "https"), "http://127.0.0.1:4096").geturl()


def rest_url(value: str) -> str:
    url = _split(value, ("http", "https"), "https://app.band.ai")
    return url._replace(path=re.sub(r"/api/v1(/agent)?$", "", url.path)).geturl()


def forge_url(value: str) -> str:
    url = _split(value, ("http", "https"), "https://git.example.com")
    host = url.netloc.lower().replace("api.github.com", "github.com")
    return url._replace(netloc=host, path=re.sub(r"/api/v\d$", "", url.path)).geturl()


def socket_url(value: str) -> str:
    url = _split(value, ("ws", "wss", "http", "https"), f"wss://app.band.ai{SOCKET_PATH}")
    path = re.sub(r"/socket$", "/socket/websocket", url.path) or SOCKET_PATH
    return url._replace(scheme=url.scheme.replace("http", "ws"), path=path).geturl()


def _split(value: str, schemes: tuple[str, ...], example: str) -> SplitResult:
    try:
        url = urlsplit(value)
        usable = url.scheme in schemes and url.hostname and url.port != 0 and not re.search(r"\s", value)
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"must be a whole URL, such as {example}")
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError(f"must not hold a login, `?` or `#`: write it like {example}")
    return url._replace(path=url.path.rstrip("/"))


def listen_address(value: object) -> str | None:
    """`host:port`. A port alone listens on loopback."""
    if value is None:
        return None
    address = re.fullmatch(r"(?:([\w.-]*|\[[0-9a-fA-F:]+\]):)?([0-9]{1,5})", str(value))
    if not address or not 0 < int(address[2]) < 2**16:
        raise ValueError('must be a host and a port, such as "127.0.0.1:9464"')
    return f"{address[1] or '127.0.0.1'}:{address[2]}"


def conditions(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted path. TOML reads a path that is not in quotes as nested tables."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= conditions(value, f"{prefix}{key}.")
        elif all(isinstance(each, str | int | float) for each in (value if isinstance(value, list) else [value])):
            flat[prefix + key] = value
        else:
            raise ValueError("must give each path a text, a number, true or false, or a list of those")
    return flat
