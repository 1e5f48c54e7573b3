"""OpenCode 1's events, as they come off its stream."""

import re
from collections.abc import Callable
from typing import Any

from band_opencode.runtimes.http.client import Client, decode
from band_opencode.runtimes.http.stream import EventReader

_TYPE = re.compile(r'"payload": ?\{(?:"id": ?"\w*", ?)?"type": ?"([\w.]+)"')
_SESSION = re.compile(r'"sessionID": ?"(\w+)"')
_IGNORED = frozenset({"sync", "server.heartbeat", "session.updated", "session.diff"})


class EventStream(EventReader):
    def __init__(self, api: Client, on_event: Callable[[str, dict[str, Any], str], None]) -> None:
        super().__init__(api, "/global/event")
        self._on_event = on_event  # type, properties, directory

    def _dispatch(self, data: str) -> None:
        type = found[1] if (found := _TYPE.search(data)) else None
        if not data or type in _IGNORED:
            return
        if type != "message.part.delta":
            event = decode(data.encode())
            payload = event["payload"]
            self._on_event(payload["type"], payload.get("properties", {}), event.get("directory", ""))
        elif session := _SESSION.search(data):  # most events are token deltas, which are not worth parsing
            self._on_event(type, {"sessionID": session[1]}, "")
