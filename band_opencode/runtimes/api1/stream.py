"""OpenCode 1's events, as they come off its stream."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from band_opencode.runtimes.http.client import Client, decode
from band_opencode.runtimes.http.stream import EventReader

_TYPE = re.compile(
    rb'"payload": ?\{(?:"id": ?"\w*", ?)?"type": ?"([\w.]+)"(?:, ?"properties": ?\{"sessionID": ?"(\w+)")?'
)
_IGNORED = frozenset({b"sync", b"server.heartbeat", b"session.updated", b"session.diff"})


class EventStream(EventReader):
    def __init__(self, api: Client, on_event: Callable[[str, dict[str, Any], str], None]) -> None:
        super().__init__(api, "/global/event")
        self._on_event = on_event  # type, properties, directory

    def _select(self, events: list[bytearray]) -> Iterator[bytearray]:
        """Most events are token deltas. They only show that a session is alive, so one for each is enough."""
        alive = set()
        for event in events:
            type, session_id = found.groups() if (found := _TYPE.search(bytes(event))) else (None, None)
            if type == b"message.part.delta" and session_id:
                if session_id not in alive:
                    alive.add(session_id)
                    yield event
            elif type not in _IGNORED:
                yield event

    def _dispatch(self, data: str) -> None:
        if data:
            event = decode(data.encode())
            payload = event["payload"]
            self._on_event(payload["type"], payload.get("properties", {}), event.get("directory", ""))
