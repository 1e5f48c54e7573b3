"""Where OpenCode's own terminal finds a room's session."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class SessionAddress:
    url: str
    directory: str
    session_id: str
    username: str
    password: str | None = field(repr=False)
