"""Fetching a session's messages from the newest back, so that a long history is never read."""

from collections.abc import Callable

from band_opencode.core.model.problems import SessionGone
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v1 import abridged, transcript
from band_opencode.opencode.v1.api import Instance

FIRST_PAGE = 4  # covers most turns
LATER_PAGES = 25


async def one(instance: Instance, session_id: str, message_id: str) -> Json:
    message: Json = (await abridged.get(instance, route("session", session_id, "message", message_id)))[0]
    return message


async def newest(instance: Instance, session_id: str) -> Json | None:
    """The `info` of a session's last message."""
    page, _ = await abridged.get(instance, route("session", session_id, "message"), limit="1")
    return page[0]["info"] if page else None


async def back_to(instance: Instance, session_id: str, message_id: str) -> list[Json]:
    """All from that message on, or if it is not stored, from the one before its place."""
    return await _read_back(instance, session_id, FIRST_PAGE, lambda info: info["id"] <= message_id)


async def after_the_last_finished_step(instance: Instance, session_id: str) -> list[Json]:
    read = await _read_back(instance, session_id, 1, lambda info: bool(info.get("finish")))
    return [message for message in read if not message["info"].get("finish")]


async def since(instance: Instance, session_id: str, message_id: str) -> list[Json]:
    """That message and all after it. Empty if it was never stored."""
    page, _ = await abridged.get(instance, route("session", session_id, "message"), limit=str(FIRST_PAGE))
    if message_id in (ids := [message["info"]["id"] for message in page]):
        return list(page[ids.index(message_id) :])
    try:
        await one(instance, session_id, message_id)
    except NotFound:
        return []
    # It is older than that page, or it was stored just after the page was read.
    read = await _read_back(instance, session_id, LATER_PAGES, lambda info: info["id"] == message_id)
    return read if read and read[0]["info"]["id"] == message_id else []  # never other turns' messages in its place


async def of_subagents(instance: Instance, messages: list[Json], prompt_id: str) -> list[Json]:
    """What the subagents that these messages started, and theirs, have done since a prompt."""
    found: list[Json] = []
    waiting, seen = transcript.subagent_sessions(messages), set[str]()
    while waiting:
        seen.add(session_id := waiting.pop())
        try:
            read = await _read_back(instance, session_id, LATER_PAGES, lambda info: info["id"] < prompt_id)
        except SessionGone:
            continue
        theirs = [message for message in read if message["info"]["id"] > prompt_id]
        found += theirs
        waiting |= transcript.subagent_sessions(theirs) - seen
    return found


async def _read_back(
    instance: Instance, session_id: str, first_page: int, is_start: Callable[[Json], bool]
) -> list[Json]:
    """Oldest first, from the newest message for whose `info` `is_start` holds, or else from the session's first."""
    path, newest_first = route("session", session_id, "message"), []
    page, cursor = await abridged.get(instance, path, limit=str(first_page))
    while True:
        for message in reversed(page):
            newest_first.append(message)
            if is_start(message["info"]):
                return newest_first[::-1]
        if not cursor:
            return newest_first[::-1]
        page, cursor = await abridged.get(instance, path, limit=str(LATER_PAGES), before=cursor)
