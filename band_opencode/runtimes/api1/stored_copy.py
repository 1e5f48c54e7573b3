"""A copy of a prompt's stored messages, which saves reading them back before the reply.

OpenCode numbers each change that it stores to a session, and streams it as a `sync` event. While no number is missing,
those changes add up to what a read would return. At anything unusual the copy is dropped, and the messages are read.
"""

from band_opencode.runtimes.protocol import Json

MAX_PARTS = 100


class StoredCopy:
    """It must be made before the prompt is first sent."""

    def __init__(self, prompt_id: str) -> None:
        self._prompt_id = prompt_id
        self._infos: dict[str, Json] = {}  # by message id, oldest first
        self._parts: dict[str, Json] = {}  # by part id
        self._next_number: int | None = None
        self._is_dropped = False

    def note(self, change: Json) -> None:
        is_next = not self._is_dropped and self._next_number in (None, change["seq"])
        if is_next and self._apply(change["type"], change["data"]):
            self._next_number = change["seq"] + 1
        else:
            self._infos, self._parts, self._is_dropped = {}, {}, True

    def between(self, first_id: str, last_id: str) -> list[Json]:
        """Those two messages and all between. Empty unless the last is the session's newest, and is complete."""
        ids = list(self._infos)
        if first_id not in ids or ids[-1] != last_id or not self._infos[last_id]["time"].get("completed"):
            return []
        parts = [part for _, part in sorted(self._parts.items())]
        return [
            {"info": self._infos[id], "parts": [part for part in parts if part["messageID"] == id]}
            for id in ids[ids.index(first_id) :]
        ]

    def _apply(self, type: str, data: Json) -> bool:
        """False if the copy cannot follow this change."""
        match type, data:
            case "message.updated.1", {"info": info} if info["id"] >= self._prompt_id:
                self._infos[info["id"]] = info
                has_seen_the_prompt = bool(self._parts)
                return info["id"] == self._prompt_id or (
                    has_seen_the_prompt and info.get("parentID") == self._prompt_id
                )
            case "message.updated.1", {"info": {"parentID": self._prompt_id}}:
                return False  # a step whose id is below its prompt's: the clock was set back
            case "message.part.updated.1", {"part": part} if part["messageID"] >= self._prompt_id:
                self._parts[part["id"]] = part
                return part["messageID"] in self._infos and len(self._parts) <= MAX_PARTS
        return type in ("message.updated.1", "message.part.updated.1", "session.updated.1")  # nothing of this prompt's
