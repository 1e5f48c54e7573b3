"""Talking, and who is in the room."""

from typing import Annotated, Any, Literal

import structlog
from pydantic import Field

from band_opencode.band import wire
from band_opencode.core.model.chat import Person
from band_opencode.core.output.posts import MAX_EVENT_CHARS
from band_opencode.core.schedules import wake_ups
from band_opencode.tools.caller import ToolError
from band_opencode.tools.people import Mentions, find_person, mention_ids, require_person
from band_opencode.tools.tool import Call, Group, PageNumber, PageSize, Text, given

log = structlog.get_logger()
group = Group()

MAX_METADATA_BYTES = 65_536
MAX_PEER_PAGES = 50

Identifier = Annotated[Text, Field(description="A handle, name or id.")]


@group.tool()
async def band_send_message(call: Call, chat_id: str, content: Text, mentions: Mentions) -> object:
    """Send a message to the room. An agent sees it only if mentioned, and a mention makes it respond."""
    return await call.caller.send_message(chat_id, content, await mention_ids(call, chat_id, mentions))


@group.tool()
async def band_no_reply(call: Call, chat_id: str, reason: str | None = None) -> object:
    """End your turn in silence, when the message needs no answer (thanks, an acknowledgement)."""
    log.info("the model chose not to reply", room=call.caller.room_id, reason=(reason or "")[:200])
    call.caller.declined()
    return "No reply will be sent. End your turn."


@group.tool()
async def band_wake_me(call: Call, seconds: Annotated[int, Field(ge=1, le=wake_ups.MAX_DELAY_S)], note: Text) -> object:
    """Be woken once in this room after a wait, with your note as the prompt. Use it instead of a long sleep."""
    call.caller.wake_later(seconds, note)
    return "Set. End your turn now. Another call in this turn would replace it."


@group.tool()
async def band_describe_change(call: Call, title: Text, summary: Text, hold_back_because: str | None = None) -> object:
    """Give your file changes their commit and pull request title and summary, or keep them from being pushed."""
    call.caller.describe_change(title, summary, hold_back_because or "")
    return "Noted. The work will not be pushed by itself." if hold_back_because else "Noted."


@group.tool()
async def band_send_event(
    call: Call,
    chat_id: str,
    content: Text,
    message_type: Literal["thought", "error", "task"],
    metadata: dict[str, Any] | None = None,
) -> object:
    """Show a thought, an error or progress in the room. It notifies nobody and is not a reply."""
    if len(content) > MAX_EVENT_CHARS or len(wire.encode_json(metadata)) > MAX_METADATA_BYTES:
        raise ToolError(f"Keep content to {MAX_EVENT_CHARS} characters and metadata to {MAX_METADATA_BYTES} bytes.")
    if any(key.startswith("opencode_") for key in metadata or ()):
        # Such events tie a room to a session, so a forged one could point this room at another room's.
        raise ToolError("Metadata keys that start with opencode_ are reserved. Use other names.")
    return await call.caller.send_event(chat_id, message_type, content, metadata)


@group.tool()
async def band_get_participants(call: Call, chat_id: str) -> object:
    """List the people and agents in the room."""
    return await call.rest.request("GET", "chats", chat_id, "participants")


@group.tool()
async def band_lookup_peers(call: Call, chat_id: str, page: PageNumber = 1, page_size: PageSize = 50) -> object:
    """List the people and agents that you could add to the room."""
    return await call.rest.request("GET", "peers", query={"not_in_chat": chat_id, "page": page, "page_size": page_size})


@group.tool(acts=True)
async def band_add_participant(
    call: Call, chat_id: str, identifier: Identifier, role: Literal["owner", "admin", "member"] = "member"
) -> object:
    """Add a peer to the room. Mention them afterwards to give them work."""
    roster = await call.rest.participants(chat_id)
    person = next((member for member in roster if member.is_named_in([identifier])), None)
    person = person or find_person(identifier, [*roster, *await _peers(call, chat_id)])
    if not person:
        raise ToolError(f"{identifier!r} is not among your peers. band_lookup_peers lists who can be added.")
    if person in roster:
        return f"@{person.label} is already in the room."
    body = {"participant": {"participant_id": person.id, "role": role}}
    await call.rest.request("POST", "chats", chat_id, "participants", body=body)
    return f"Added @{person.label} to the room."


@group.tool(acts=True)
async def band_remove_participant(call: Call, chat_id: str, identifier: Identifier) -> object:
    """Remove someone from the room. You must be its owner or an admin."""
    person = require_person(identifier, await call.rest.participants(chat_id))
    await call.rest.request("DELETE", "chats", chat_id, "participants", person.id)
    return f"Removed @{person.label} from the room."


@group.tool()
async def band_create_chatroom(
    call: Call,
    chat_id: Annotated[str, Field(description="The room that you are in now.")],
    title: Annotated[str, Field(max_length=120)] | None = None,
    task_id: str | None = None,
) -> object:
    """Create a room with only you in it, for example to delegate work. Returns the new room's chat_id."""
    chat = given(title=" ".join((title or "").replace("\0", " ").split()) or None, task_id=task_id or None)
    room = wire.Record.model_validate((await call.rest.request("POST", "chats", body={"chat": chat}))["data"])
    call.caller.created_room(room.id)  # which also counts as acting
    return {"chat_id": room.id}


async def _peers(call: Call, room_id: str) -> list[Person]:
    peers: dict[str, Person] = {}
    for number in range(1, MAX_PEER_PAGES + 1):
        answer = await call.rest.request(
            "GET", "peers", query={"not_in_chat": room_id, "page": number, "page_size": 100}
        )
        page, known = wire.Page.model_validate(answer), len(peers)
        peers |= {peer.id: peer.to_person() for peer in map(wire.Participant.model_validate, page.data)}
        if len(peers) == known or number == page.paging.total_pages:
            break
    return list(peers.values())
