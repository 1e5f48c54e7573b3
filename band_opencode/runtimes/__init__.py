"""What the bridge needs from OpenCode, whichever way it is run. A runtime is a function from `Seat` to `Workspace`.

Methods raise `core.problems.Problem` and its subclasses, with words that a room can read. Any of them can be
cancelled, or repeated after a restart.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol

from band_opencode.core.asks import Answer
from band_opencode.core.attachments import File
from band_opencode.core.choices import Catalog, Choices
from band_opencode.core.effects import Prompt
from band_opencode.core.events import Hint, Progressed
from band_opencode.core.observations import FileChange, Observation
from band_opencode.core.policy import Policy
from band_opencode.core.state import Session
from band_opencode.core.usage import Usage

Json = dict[str, Any]


def server_name(prefix: str, agent_id: str) -> str:
    """The name that Band's own adapter uses, so that a room can move between the two."""
    return f"{prefix}_{sha256(agent_id.encode()).hexdigest()[:8]}"


@dataclass(frozen=True, slots=True)
class ToolServer:
    """An agent's MCP server."""

    name: str
    token: str
    namespaces: tuple[str, ...]  # name prefixes of every agent's server, which a session must not see
    url: Callable[[], Awaitable[str]]  # replaces the server if it has died
    inherited_url: str | None = None  # where the last run served these same tools


@dataclass(frozen=True, slots=True)
class Seat:
    """One agent in one room."""

    room_id: str
    title: str
    policy: Policy
    tools: ToolServer
    notify: Callable[[Hint | Progressed], object]  # never blocks, never raises


class Workspace(Protocol):
    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        """Create or resume the session, with its tools, rules and choices right. Returns it and a new prompt id."""

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        """Start a prompt, without waiting for it."""

    async def observe(self, session: Session, prompt_id: str) -> Observation: ...

    async def answer(self, session: Session, answer: Answer) -> None:
        """An ask that is no longer pending is not an error."""

    async def abort(self, session: Session) -> None: ...

    async def catalog(self, session: Session | None) -> Catalog: ...

    async def choose(self, session: Session | None, choices: Choices) -> None:
        """Raise `Misfit` for the first choice that OpenCode will not take."""

    async def diff(self, session: Session, prompt_id: str) -> list[FileChange]: ...

    async def undo(self, session: Session, prompt_id: str) -> None: ...

    async def redo(self, session: Session) -> None: ...

    async def compact(self, session: Session, model: str) -> Usage: ...

    def rest(self) -> None:
        """The room has nothing for OpenCode to do, until the next call."""


Runtime = Callable[[Seat], Workspace]
