"""Finding the people that a model names."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from band_opencode.band.errors import Unavailable
from band_opencode.core.model.chat import Person
from band_opencode.core.output.text import listing
from band_opencode.tools.caller import ToolError
from band_opencode.tools.tool import Call

MAX_NAMED_IN_ERROR = 30

Mentions = Annotated[list[str], Field(max_length=100, description="Handles of those to notify; at least one.")]


def find_person(identifier: str, people: Sequence[Person]) -> Person | None:
    """Ids and handles come first: anyone can take another's handle as their display name."""
    wanted = identifier.strip().removeprefix("@").removeprefix("[[").removesuffix("]]").casefold()
    matches = [person for person in people if person.is_named_in([wanted])] or [
        person for person in people if wanted and wanted in (person.name.casefold(), person.label.casefold())
    ]
    if len(matches) > 1:
        choices = ", ".join(f"{person.label} (id {person.id})" for person in matches[:MAX_NAMED_IN_ERROR])
        raise ToolError(f"{identifier!r} could be any of: {choices}. Use the handle or the id.")
    return matches[0] if matches else None


def require_person(identifier: str, roster: Sequence[Person]) -> Person:
    if person := find_person(identifier, roster):
        return person
    raise ToolError(f"{identifier!r} is not in this room. In the room: {_labels(roster)}.")


async def mention_ids(call: Call, room_id: str, mentions: Sequence[str]) -> list[str]:
    try:
        roster: Sequence[Person] = await call.rest.participants(room_id)
    except Unavailable:
        if not (roster := call.caller.last_known_people(room_id)):  # with these, the message can wait in the outbox
            raise
    ids = dict.fromkeys(require_person(mention, roster).id for mention in mentions)
    ids.pop(call.identity.person.id, None)
    if not ids:
        others = [person for person in roster if person.id != call.identity.person.id]
        raise ToolError(f"Mention at least one participant other than yourself. In the room: {_labels(others)}.")
    return list(ids)


def _labels(people: Sequence[Person]) -> str:
    return listing([f"@{person.label}" for person in people[:MAX_NAMED_IN_ERROR]], len(people)) or "nobody else"
