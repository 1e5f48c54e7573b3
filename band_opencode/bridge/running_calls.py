"""Who is calling a tool. An MCP call is matched with a call that a room's session shows as running."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from band_opencode.core.model.observations import ToolUse

# The call usually arrives a millisecond before its event. These are the waits between observations of the sessions.
WAITS_S = (0.25, 0.75, 1, 2, 4)


class RunningCalls:
    def __init__(self, observe_again: Callable[[], None]) -> None:
        self._observe_again = observe_again
        self._rooms: dict[str, dict[str, ToolUse | None]] = {}  # None once it is matched or finished
        self._session_ids: dict[str, str] = {}  # by room
        self._changed = asyncio.Event()

    def note(self, room_id: str, session_id: str, use: ToolUse) -> None:
        self._session_ids[room_id] = session_id
        uses = self._rooms.setdefault(room_id, {})
        if use.output is not None:
            uses[use.id] = None
        elif use.id not in uses:
            uses[use.id] = use
            self._changed.set()
            self._changed = asyncio.Event()

    def forget(self, room_id: str) -> None:
        self._rooms.pop(room_id, None)
        self._session_ids.pop(room_id, None)

    async def room_of(self, name: str, arguments: dict[str, Any], session_id: str | None) -> str | None:
        """A call that does not name its session is known by its arguments."""
        for wait_s in WAITS_S:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    while (room_id := self._match(name, arguments, session_id)) is None:
                        await self._changed.wait()
                    return room_id
            self._observe_again()
        return None

    def _match(self, name: str, arguments: dict[str, Any], session_id: str | None) -> str | None:
        # Two rooms can make the very same call. Each running call is matched once, the named room's first.
        for room_id in sorted(self._rooms, key=lambda room_id: room_id != arguments.get("chat_id")):
            if session_id and session_id != self._session_ids[room_id]:
                continue
            uses = self._rooms[room_id]
            for use in uses.values():
                if use and use.name == name and (session_id or use.arguments == arguments):
                    uses[use.id] = None
                    return room_id
        return None
