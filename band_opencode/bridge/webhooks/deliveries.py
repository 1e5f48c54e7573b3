"""Reads a webhook's delivery as a forge or a plain script sends it: its proof, its id and its payload."""

import glob
import hmac
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any
from urllib.parse import unquote_to_bytes
from uuid import uuid4

from band_opencode.net.json_text import parse_json

MAX_VALUE_CHARS = 1_000  # of a branch or a key
MAX_SIGNATURE_AGE_S = 300
EVENT = "$event"  # in `when`, in place of a path

# Each stays the same when a delivery is sent again: Standard Webhooks', GitHub's, GitLab's or anyone's, older GitLab's.
_ID_HEADERS = ("webhook-id", "x-github-delivery", "idempotency-key", "x-gitlab-event-uuid")
_EVENT_HEADERS = ("x-gitea-event", "x-github-event", "x-gitlab-event")
_MISSING = object()

Headers = Mapping[str, str]


def is_authentic(headers: Headers, body: bytes, secret: str, now: float) -> bool:
    key = secret.encode()
    scheme, _, bearer_token = headers.get("authorization", "").partition(" ")
    signature = headers.get("x-hub-signature-256", "")
    proofs = [
        # Gitea signs the JSON, even where it sends that in a form.
        *(
            (signature, b"sha256=" + hmac.digest(key, signed, sha256).hex().encode())
            for signed in (body, _content(body))
        ),
        (headers.get("x-gitlab-token", ""), key),
        (bearer_token.strip() if scheme.lower() == "bearer" else "", key),
    ]
    if standard := _standard_signature(headers, body, secret, now):
        proofs += [(given, standard) for given in headers.get("webhook-signature", "").split()]
    return any(hmac.compare_digest(given.encode("latin-1"), expected) for given, expected in proofs)


def _standard_signature(headers: Headers, body: bytes, secret: str, now: float) -> bytes | None:
    """By the Standard Webhooks specification, whose secret is `whsec_` and then the key in base64."""
    try:
        sent_at = headers["webhook-timestamp"]
        key = (
            b64decode(secret.removeprefix("whsec_"), validate=True) if secret.startswith("whsec_") else secret.encode()
        )
        signed = f"{headers['webhook-id']}.{sent_at}.".encode("latin-1") + body
        is_recent = abs(int(sent_at) - int(now)) <= MAX_SIGNATURE_AGE_S
    except (KeyError, ValueError):
        return None
    return b"v1," + b64encode(hmac.digest(key, signed, sha256)) if is_recent else None


def id_of(headers: Headers, key: str | None) -> str:
    """Without a key or an id, each delivery counts as new."""
    given = f"key {key}" if key else (_first_of(headers, _ID_HEADERS) or uuid4().hex)
    return sha256(given.encode()).hexdigest()[:32]


def event_of(headers: Headers) -> str | None:
    return _first_of(headers, _EVENT_HEADERS)


def _first_of(headers: Headers, names: tuple[str, ...]) -> str | None:
    return next((headers[name] for name in names if headers.get(name)), None)


def is_ping(headers: Headers) -> bool:
    """GitHub sends one when a webhook is made."""
    return headers.get("x-github-event") == "ping"


def payload_of(body: bytes) -> Any:
    """Its JSON, or else its text."""
    text = _content(body).decode("utf-8-sig", errors="replace")
    parsed = parse_json(text)
    return text if parsed is None else parsed


def _content(body: bytes) -> bytes:
    """Unless told otherwise, GitHub sends the JSON as a form's one field."""
    name, _, value = body.partition(b"&")[0].partition(b"=")
    return unquote_to_bytes(value.replace(b"+", b" ")) if name == b"payload" else body


def unmet_condition(payload: Any, event: str | None, conditions: Mapping[str, Any]) -> str | None:
    """The first path whose value is not among the wanted ones, or with `.not` matches one of its patterns."""
    for name, wanted in conditions.items():
        path = name.removesuffix(".not")
        found = event if path == EVENT else _at(payload, path)
        options = wanted if isinstance(wanted, list) else [wanted]
        if path == name:
            is_met = any(_is_same(found, option) for option in options)
        else:
            is_met = not any(_is_same(found, option) or _is_like(found, option) for option in options)
        if not is_met:
            return path
    return None


def _is_same(found: Any, option: Any) -> bool:
    return found == option and isinstance(found, bool) == isinstance(option, bool)


def _is_like(found: Any, pattern: Any) -> bool:
    """Only `*` is special, since a login can end in `[bot]`."""
    if not (isinstance(found, str) and isinstance(pattern, str)):
        return False
    return fnmatchcase(found, "*".join(map(glob.escape, pattern.split("*"))))


def text_at(payload: Any, path: str) -> str:
    """Empty unless a text or a number is there."""
    found = _at(payload, path)
    return str(found)[:MAX_VALUE_CHARS] if isinstance(found, str | int) else ""


def as_text(payload: Any) -> str:
    return payload if isinstance(payload, str) else json.dumps(payload, ensure_ascii=False, separators=(",", ":"))


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict) and key in value:
            value = value[key]
        else:
            return _MISSING
    return value
