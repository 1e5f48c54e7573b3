"""The rooms that an agent is in, by the names that an operator gives them."""

import unicodedata
from difflib import get_close_matches


class UnknownRoom(Exception):
    """Its text says why, for the operator."""


class Titles(dict[str, str]):
    """By room id. A room without a title has an empty one."""

    def knows(self, name: str) -> bool:
        wanted = folded(name)
        return wanted in self or wanted in map(folded, self.values())

    def find(self, name: str) -> str:
        """An id wins, since anyone can give a room another room's id as its title."""
        wanted = folded(name)
        if wanted in self:
            return wanted
        matches = [room_id for room_id, title in self.items() if wanted and folded(title) == wanted]
        if len(matches) > 1:
            raise UnknownRoom(
                f"{len(matches)} rooms are titled {name!r}. Use one of their ids: {', '.join(matches[:10])}."
            )
        if not matches:
            nearest = get_close_matches(name, list(self.values())[:500], n=3)
            hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
            raise UnknownRoom(f"The agent is in no room with the id or title {name!r}.{hint}")
        return matches[0]


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
