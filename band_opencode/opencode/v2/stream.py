"""OpenCode 2's events, as they come off its stream."""

import re

from band_opencode.opencode.client import decode
from band_opencode.opencode.server import Watcher
from band_opencode.opencode.stream import EventReader
from band_opencode.opencode.v2.api import Api

_DELTA = re.compile(r'"type": ?"(session\.[\w.]+\.delta)".*?"sessionID": ?"(\w+)"')
_DELTA_SHOWS_WITHIN_CHARS = 1000


class EventStream(EventReader):
    def __init__(self, api: Api, on_event: Watcher) -> None:
        super().__init__(api, "/api/event")
        self._on_event = on_event

    def _dispatch(self, data: str) -> None:
        if delta := _DELTA.search(data, 0, _DELTA_SHOWS_WITHIN_CHARS):  # most events, and not worth parsing
            self._on_event(delta[1], {"sessionID": delta[2]})
        elif data:
            event = decode(data.encode())
            self._on_event(event["type"], event.get("data") or {})
