"""Reads a webhook's delivery as GitHub, GitLab or a plain script sends it: its proof, its id and its payload."""

import hmac
import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qs
from uuid import uuid4

from band_opencode.band.wire import parse_json

MAX_PAYLOAD_CHARS = 40_000  # for the model

# Each stays the same when a delivery is sent again: GitHub's, GitLab's or anyone's, and older GitLab's.
_ID_HEADERS = ("x-github-delivery", "idempotency-key", "x-gitlab-event-uuid")
_MISSING = object()

Headers = Mapping[str, str]


def is_authentic(headers: Headers, body: bytes, secret: str) -> bool:
    key = secret.encode()
    scheme, _, bearer_token = headers.get("authorization", "").partition(" ")
    proofs = (
        (headers.get("x-hub-signature-256", ""), b"sha256=" + hmac.new(key, body, sha256).hexdigest().encode()),
        (headers.get("x-gitlab-token", ""), key),
        (bearer_token.strip() if scheme.lower() == "bearer" else "", key),
    )
    return any(hmac.compare_digest(given.encode("latin-1"), expected) for given, expected in proofs)


def id_of(headers: Headers) -> str:
    """Without one, each delivery counts as new."""
    given = next(filter(None, map(headers.get, _ID_HEADERS)), None) or uuid4().hex
    return sha256(given.encode()).hexdigest()[:32]


def is_ping(headers: Headers) -> bool:
    """GitHub sends one when a webhook is made."""
    return headers.get("x-github-event") == "ping"


def payload_of(body: bytes) -> Any:
    """Its JSON, or else its text. Unless told otherwise, GitHub sends the JSON as a form's one field."""
    text = body.decode("utf-8-sig", errors="replace")
    if text.startswith("payload="):
        text = parse_qs(text.partition("&")[0]).get("payload", [""])[0]
    parsed = parse_json(text)
    return text if parsed is None else parsed


def unmet_condition(payload: Any, conditions: Mapping[str, Any]) -> str | None:
    """The first path whose value is not the wanted one, or not among the wanted ones."""
    for path, wanted in conditions.items():
        found = _at(payload, path)
        options = wanted if isinstance(wanted, list) else [wanted]
        if not any(found == option and isinstance(found, bool) == isinstance(option, bool) for option in options):
            return path
    return None


def as_text(payload: Any) -> str:
    return payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False, separators=(",", ":"))


def bounded(text: str) -> str:
    excess = len(text) - MAX_PAYLOAD_CHARS
    return text if excess <= 0 else f"{text[:MAX_PAYLOAD_CHARS]}\n[{excess:,} more characters were left out]"


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return _MISSING
    return value
