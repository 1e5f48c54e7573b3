"""Files in a room."""

from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from band_opencode.core.model.attachments import IMAGE_TYPES, media_type_of
from band_opencode.tools.caller import ToolError
from band_opencode.tools.people import Mentions, mention_ids
from band_opencode.tools.tool import Call, Group, Image, Text, given

group = Group()

FILES_PER_PAGE = 50
MAX_TEXT_BYTES = 16 * 1024
MAX_IMAGE_BYTES = 5 * 1024 * 1024
MAX_UPLOAD_BYTES = 1_000_000

_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "x-sh", "sql")


@group.tool()
async def band_list_room_files(call: Call, chat_id: str, cursor: str | None = None) -> object:
    """List the files that were sent to you or by you in the room, newest first."""
    files = await call.files.newest_first(chat_id)
    start = next((index for index, file in enumerate(files) if file.id == cursor), None) if cursor else 0
    if start is None:
        raise ToolError("That cursor is unknown. Leave it out to start from the newest file.")
    page, rest = files[start : start + FILES_PER_PAGE], files[start + FILES_PER_PAGE :]
    return given(files=[asdict(file) for file in page], next_cursor=rest[0].id if rest else None)


@group.tool()
async def band_read_room_file(call: Call, chat_id: str, file_id: str) -> object:
    """Read a room's file: text up to 16 KiB, or an image up to 5 MiB. Anything else is only described."""
    file = await call.files.find(chat_id, file_id)
    if not file:
        raise ToolError("This room has no file with that id. band_list_room_files shows the ids.")
    content_type = media_type_of(file)
    if content_type in IMAGE_TYPES and file.size <= MAX_IMAGE_BYTES:
        return Image(await call.rest.download(chat_id, file.id, MAX_IMAGE_BYTES), content_type)
    if (content_type.startswith("text/") or content_type.endswith(_TEXT_ENDINGS)) and file.size <= MAX_TEXT_BYTES:
        data = await call.rest.download(chat_id, file.id, MAX_TEXT_BYTES)
        return data.decode("utf-8-sig", errors="replace") or "The file is empty."
    return asdict(file) | {"note": "Not shown: only text up to 16 KiB and images up to 5 MiB can be read."}


@group.tool()
async def band_send_room_file(
    call: Call,
    chat_id: str,
    content: Annotated[str, Field(min_length=1, description="The file's text.")],
    filename: Annotated[Text, Field(max_length=255)],
    mentions: Mentions,
    caption: str | None = None,
) -> object:
    """Send text to the room as a file, attached to a message."""
    data = content.encode(errors="replace")
    if len(data) > MAX_UPLOAD_BYTES:
        raise ToolError(f"The file has {len(data)} bytes, and the limit is {MAX_UPLOAD_BYTES}. Send it in parts.")
    recipients = await mention_ids(call, chat_id, mentions)
    file = await call.rest.upload(chat_id, filename, data, "text/plain; charset=utf-8")
    return await call.caller.send_message(chat_id, (caption or "").strip() or filename, recipients, [file.id])
