"""OpenCode 1's events, as they come off its stream."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from band_opencode.opencode.client import Client, decode
from band_opencode.opencode.stream import EventReader

_TYPE = re.compile(
    rb'"payload": ?\{(?:"id": ?"\w*", ?)?"type": ?"(?P<type>[\w.]+)"'
    rb'(?:, ?"properties": ?\{"sessionID": ?"(?P<session>\w+)")?'
)
_IGNORED = frozenset({b"sync", b"server.heartbeat", b"session.updated", b"session.diff", b"session.idle"})


class EventStream(EventReader):
    def __init__(self, api: Client, on_event: Callable[[str, dict[str, Any], str], None]) -> None:
        super().__init__(api, "/global/event")
        self._on_event = on_event  # type, properties, directory

    def _select(self, events: list[bytes]) -> Iterator[bytes]:
        """Most events are token deltas. They only show that a session is alive, so one for each is enough."""
        alive: set[bytes] = set()
        last_delta, offset = b"", 0  # its type and session, and where they stood: comparing is cheaper than searching
        for event in events:
            if last_delta and event.startswith(last_delta, offset):
                continue
            found = _TYPE.search(event)
            if found and found["type"] == b"message.part.delta" and found["session"]:
                offset = found.start("type")
                last_delta = event[offset : found.end()]
                if found["session"] not in alive:
                    alive.add(found["session"])
                    yield event
            elif not found or found["type"] not in _IGNORED:
                yield event

    def _dispatch(self, data: str) -> None:
        if data:
            event = decode(data.encode())
            payload = event["payload"]
            self._on_event(payload["type"], payload.get("properties", {}), event.get("directory", ""))
