"""A prompt on the wire. With its message and part ids fixed, sending it twice runs it once."""

from collections.abc import Sequence
from typing import Any

from band_opencode.core.effects import Prompt
from band_opencode.core.model.attachments import File
from band_opencode.opencode.client import route
from band_opencode.opencode.v1 import abridged, transcript
from band_opencode.opencode.v1.api import Instance

SEARCH_PAGE = 10


def label(prompt_id: str) -> str:
    """The first part of a prompt whose message id OpenCode chooses, as it does over ACP."""
    return f"{transcript.LABEL_START}{prompt_id}]"


async def find(instance: Instance, session_id: str, prompt_id: str) -> str | None:
    """The id of a prompt's user message, whichever runtime sent it. None if it was never stored."""
    older: dict[str, str] = {}
    while True:
        page, cursor = await abridged.get(
            instance, route("session", session_id, "message"), limit=str(SEARCH_PAGE), **older
        )
        for message in page:
            info, texts = message["info"], [part.get("text") for part in message["parts"][:1]]
            if info["role"] == "user" and (info["id"] == prompt_id or texts == [label(prompt_id)]):
                return str(info["id"])
        if not cursor or page[0]["info"]["id"] < prompt_id:
            return None
        older = {"before": cursor}


async def message_id(instance: Instance, session_id: str, prompt_id: str) -> str:
    """As `find`, but the prompt's own id if it was never stored."""
    return await find(instance, session_id, prompt_id) or prompt_id


def model_reference(model: str) -> dict[str, str]:
    provider_id, _, model_id = model.partition("/")
    return {"providerID": provider_id, "modelID": model_id}


def body(prompt: Prompt, about_files: str, media: Sequence[File]) -> dict[str, Any]:
    """Only text parts and `data:` files: a `file://` or agent part would get round the session's rules."""
    parts: list[dict[str, Any]] = [{"type": "text", "text": prompt.text + about_files}]
    for file in media:
        parts.append(
            {"type": "file", "mime": file.media_type, "filename": file.attachment.name, "url": file.as_data_url()}
        )
    for number, part in enumerate(parts):
        part["id"] = f"prt_{prompt.id[4:-2]}{number:02x}"
    choices = prompt.choices
    optional = {
        "model": choices.model and model_reference(choices.model),
        "variant": choices.variant,
        "agent": choices.mode,
    }
    return {"messageID": prompt.id, "system": prompt.system, "parts": parts} | {k: v for k, v in optional.items() if v}
