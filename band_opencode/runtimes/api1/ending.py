"""Follows the end of a run in a session's events, so that its last message can be read before the session is idle."""

import asyncio
from contextlib import suppress

from band_opencode.runtimes.protocol import Json

MAX_WAIT_FOR_IDLE_S = 0.25


class Ending:
    def __init__(self, prompt_id: str) -> None:
        self.step_id: str | None = None  # a finished step that calls no tools, if nothing has happened after it
        self._prompt_id = prompt_id
        self._has_gone_idle = False
        self._has_news = asyncio.Event()

    @property
    def is_complete(self) -> bool:
        """The session went idle after that step."""
        return self.step_id is not None and self._has_gone_idle

    def note(self, type: str, properties: Json) -> None:
        """Takes the session's own events, and gaps."""
        if type == "message.updated":
            info = properties["info"]
            if info["id"] > (self.step_id or self._prompt_id):  # the prompt's own message is updated late
                self._start_over(info["id"] if _may_be_the_last(info) else None)
        elif type == "session.status":
            if properties["status"]["type"] == "idle":
                self._has_gone_idle = True
                self._has_news.set()
            elif self._has_gone_idle:
                self._start_over(None)
        elif type in ("gap", "session.error", "message.part.updated"):
            self._start_over(None)

    async def comes_after(self, step_id: str) -> bool:
        """Whether the session goes idle with this as its last step. False if that is not clear in a moment."""
        if self.step_id == step_id and not self._has_gone_idle:
            self._has_news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_WAIT_FOR_IDLE_S):
                    await self._has_news.wait()
        return self.step_id == step_id and self._has_gone_idle

    def _start_over(self, step_id: str | None) -> None:
        self.step_id, self._has_gone_idle = step_id, False
        self._has_news.set()


def _may_be_the_last(info: Json) -> bool:
    is_whole = info["role"] == "assistant" and info["time"].get("completed") and not info.get("error")
    return bool(is_whole) and info.get("finish") not in (None, "tool-calls")
