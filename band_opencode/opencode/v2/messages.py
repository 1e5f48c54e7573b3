"""Fetching a session's messages from the newest back, so that a long history is never read."""

from collections.abc import Callable

from band_opencode.core.model.problems import SessionGone
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v2 import transcript
from band_opencode.opencode.v2.api import Api

FIRST_PAGE = 4  # covers most turns
LATER_PAGES = 25


async def one(api: Api, session_id: str, message_id: str) -> Json | None:
    try:
        return dict(await api.get(route("session", session_id, "message", message_id)))
    except NotFound:
        return None


async def back_to(api: Api, session_id: str, is_start: Callable[[Json], bool], *, one_page: bool = False) -> list[Json]:
    """Oldest first, from the newest message for which `is_start` holds, or else from the first that was read."""
    path, query = "/api" + route("session", session_id, "message"), {"limit": str(FIRST_PAGE)}
    newest_first: list[Json] = []
    while True:
        page, _ = await api.call("GET", path, query)
        for message in page["data"]:
            newest_first.append(message)
            if is_start(message):
                return newest_first[::-1]
        if one_page or len(page["data"]) < int(query["limit"]):
            return newest_first[::-1]
        query = {"limit": str(LATER_PAGES), "cursor": page["cursor"]["next"]}


async def since(api: Api, session_id: str, message_id: str) -> list[Json]:
    """That message and all after it. Empty if it is not stored."""

    def is_it(message: Json) -> bool:
        return bool(message["id"] == message_id)

    read = await back_to(api, session_id, is_it, one_page=True)
    if not any(map(is_it, read)) and await one(api, session_id, message_id):
        read = await back_to(api, session_id, is_it)
    return read if any(map(is_it, read)) else []


async def of_subagents(api: Api, messages: list[Json], prompt_id: str) -> list[Json]:
    """The steps that the subagents which these messages started, and theirs, have made since a prompt."""
    found: list[Json] = []
    waiting, seen = transcript.subagent_sessions(messages), set[str]()
    while waiting:
        seen.add(session_id := waiting.pop())
        try:
            read = await back_to(api, session_id, lambda message: message["id"] < prompt_id)
        except SessionGone:
            continue
        theirs = [step for step in transcript.steps(read) if step["id"] > prompt_id]
        found += theirs
        waiting |= transcript.subagent_sessions(theirs) - seen
    return found
