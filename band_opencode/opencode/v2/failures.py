"""Puts OpenCode 2's errors into words for a room."""

import re

from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import plain
from band_opencode.opencode import wording
from band_opencode.opencode.protocol import Json

_MAY_PASS = re.compile(r"provider\.(transport|internal|timeout|quota|[\w-]+-limit)")
_TOO_LONG = re.compile("context.(length|window|overflow)|too long", re.IGNORECASE)


def describe(error: Json) -> Problem:
    kind, status, detail = error["type"], error.get("status"), plain(error["message"])
    if kind == "provider.auth" or status in (401, 403):
        text = wording.LOGIN_REFUSED
    elif kind == "provider.content-filter":
        text = wording.FILTERED
    elif kind == "provider.no-route":
        text = wording.no_such_model(detail)
    elif kind.startswith("provider.") and _TOO_LONG.search(detail):
        return Problem(wording.TOO_LONG)
    elif kind.startswith("provider."):
        return wording.provider_failure(detail, status, may_pass=bool(_MAY_PASS.fullmatch(kind)))
    else:
        text = wording.opencode_failed(detail)
    return Problem(text, str(status) if status else None)
