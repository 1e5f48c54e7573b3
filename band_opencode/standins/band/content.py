"""Band's rules for what a message or an event may hold."""

import json
import re
import unicodedata
from collections.abc import Sequence

from band_opencode.standins.band.records import Json, Member, Refusal, Room, invalid

MAX_MESSAGE_BYTES = 524_288
MAX_ATTACHMENTS = 10
MAX_EVENT_CHARACTERS = 16_384
MAX_EVENT_METADATA_BYTES = 65_536
EVENT_TYPES = ("tool_call", "tool_result", "thought", "error", "task", "attention")


def is_blank(text: str) -> bool:
    return not any(unicodedata.category(character)[0] in "LNPS" for character in text)


def check_message(text: str, attachment_count: int) -> None:
    if len(text.encode()) > MAX_MESSAGE_BYTES:
        raise invalid("/message/content", f"should be at most {MAX_MESSAGE_BYTES} bytes")
    if is_blank(text):
        raise invalid("/message/content", "can't be blank")
    if attachment_count > MAX_ATTACHMENTS:
        raise invalid("/message/attachment_ids", f"should have at most {MAX_ATTACHMENTS} items")


def check_event(type: str, content: str, metadata: Json) -> None:
    if type not in EVENT_TYPES:
        raise invalid("/event/message_type", "is invalid")
    if len(content) > MAX_EVENT_CHARACTERS:
        raise invalid("/event/content", f"should be at most {MAX_EVENT_CHARACTERS} characters")
    if is_blank(content):
        raise invalid("/event/content", "can't be blank")
    if len(json.dumps(metadata, ensure_ascii=False, separators=(",", ":")).encode()) > MAX_EVENT_METADATA_BYTES:
        raise invalid("/event/metadata", f"should be at most {MAX_EVENT_METADATA_BYTES} bytes")


def not_in_room() -> Refusal:
    return Refusal(422, "mentioned_participant_not_in_room", "A mentioned participant is not in this room")


def check_mentions(room: Room, sender: Member, targets: Sequence[Member]) -> None:
    if any(target.id not in room.members for target in targets):
        raise not_in_room()
    if sender in targets:
        raise Refusal(422, "cannot_mention_self", "A message cannot mention its sender")
    if len(set(targets)) < len(targets):
        raise Refusal(422, "duplicate_mentions", "A participant is mentioned more than once")


def with_markers(text: str, targets: Sequence[Member]) -> str:
    """Turn each target's `@handle` into a marker, and put a marker in front for those the text does not name."""
    unnamed = ""
    for target in targets:
        marker = f"@[[{target.id}]]"
        text = re.sub(rf"@(?<!\w@){re.escape(target.handle)}(?![\w/-]|\.\w)", marker, text)
        if marker not in text:
            unnamed += f"{marker} "
    return unnamed + text
