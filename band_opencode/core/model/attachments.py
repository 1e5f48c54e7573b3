"""Which of a message's files reach the model, and the words that stand in for the others."""

import json
from base64 import b64encode
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Literal

from band_opencode.core.model.chat import Attachment
from band_opencode.core.model.stamps import without_stamps

Kind = Literal["text", "image", "pdf"]

MAX_BYTES: dict[Kind, int] = {"text": 100_000, "image": 5_000_000, "pdf": 5_000_000}
MAX_TOTAL_TEXT_BYTES = 300_000
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


@dataclass(frozen=True, slots=True)
class File:
    attachment: Attachment
    data: bytes | None  # None if it was not fetched

    @property
    def media_type(self) -> str:
        return media_type_of(self.attachment)

    def as_data_url(self) -> str:
        return f"data:{self.media_type};base64,{b64encode(self.data or b'').decode()}"


def media_type_of(attachment: Attachment) -> str:
    return attachment.content_type.partition(";")[0].strip().lower()


def kind_of(attachment: Attachment) -> Kind:
    """Any other file may be text. Browsers give source code all sorts of types, `video/mp2t` among them."""
    media_type = media_type_of(attachment)
    return "image" if media_type in IMAGE_TYPES else "pdf" if media_type == "application/pdf" else "text"


def size_limit(attachment: Attachment) -> int:
    return MAX_BYTES[kind_of(attachment)]


def present(files: Sequence[File], media: Collection[str]) -> tuple[str, list[File]]:
    """Text for the prompt, and the images and PDFs to send with it. `media` is what the model takes.

    Nothing else is sent as a file: one that the provider rejects stays in history, and fails every later turn.
    """
    lines, sent, text_bytes = [], [], 0
    for file in files:
        attachment, kind = file.attachment, kind_of(file.attachment)
        if attachment.size > MAX_BYTES[kind]:
            scope = " for anything but an image or a PDF" if kind == "text" else ""
            content = f"not included: it is over the limit of {MAX_BYTES[kind]:,} bytes{scope}"
        elif file.data is None:
            content = "not included: it could not be downloaded"
        elif kind in media:
            sent.append(File(replace(attachment, name=without_stamps(attachment.name)), file.data))
            content = "included below"
        elif kind != "text":
            content = "not included: this model cannot read it"
        elif (text := _as_text(file.data)) is None:
            content = "not included: it is not UTF-8 text, a PDF, or a PNG, JPEG, GIF or WebP image"
        elif text_bytes + len(file.data) > MAX_TOTAL_TEXT_BYTES:
            content = f"not included: the message's text files are over {MAX_TOTAL_TEXT_BYTES:,} bytes together"
        else:
            text_bytes += len(file.data)
            tag = "file-" + sha256(file.data).hexdigest()[:16]  # a file cannot hold its own hash, so cannot close this
            content = f"its text follows.\n<{tag}>\n{text}\n</{tag}>"
        facts = {"name": attachment.name[:200], "type": file.media_type, "bytes": attachment.size, "id": attachment.id}
        lines.append(f"\n\nFile attached by the sender {json.dumps(facts, ensure_ascii=False)}, {content}")
    return without_stamps("".join(lines)), sent


def _as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
