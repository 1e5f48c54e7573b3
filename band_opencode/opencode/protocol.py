"""What the bridge needs from OpenCode, whichever way it is run.

Methods raise `Problem` and its subclasses, with words that a room can read. Any of them can be cancelled, or repeated
after a restart.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol

from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.events import FromRuntime
from band_opencode.core.jobs import Job
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Observation
from band_opencode.core.model.worktrees import Worktree
from band_opencode.core.policy import Policy
from band_opencode.core.state import Session

Json = dict[str, Any]


def server_name(prefix: str, agent_id: str) -> str:
    """The name that Band's own adapter uses, so that a room can move between the two."""
    return f"{prefix}_{sha256(agent_id.encode()).hexdigest()[:8]}"


def file_name_for_room(tool_server: str, room_id: str) -> str:
    """For what one agent keeps on disk for one room."""
    return f"{tool_server}-{sha256(room_id.encode()).hexdigest()[:16]}"


@dataclass(frozen=True, slots=True)
class ToolServer:
    """An agent's MCP server."""

    name: str
    token: str
    namespaces: tuple[str, ...]  # name prefixes of every agent's server, which a session must not see
    url: Callable[[], Awaitable[str]]  # replaces the server if it has died
    inherited_url: str | None = None  # where the last run served these same tools


@dataclass(frozen=True, slots=True)
class RoomContext:
    """One agent in one room."""

    room_id: str
    title: str
    policy: Policy
    tools: ToolServer
    notify: Callable[[FromRuntime], object]  # never blocks, never raises
    worktree: Callable[[], Worktree | None] = lambda: None  # where to work now, in place of the policy's directory
    idle_since: Callable[[], float] = lambda: 0  # when its last turn ended

    @property
    def must_ask(self) -> bool:
        """Whether OpenCode has to ask before commands and edits, be it a person or the bridge that answers."""
        return self.policy.approval_mode != "auto_accept"


class RoomRuntime(Protocol):
    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        """Create or resume the session, with its tools, rules and choices right. Returns it and a new prompt id."""

    async def send(self, session: Session, prompt: Prompt, files: Sequence[File]) -> None:
        """Start a prompt, without waiting for it."""

    async def observe(self, session: Session, prompt_id: str, steer_ids: Sequence[str] = ()) -> Observation:
        """Those of `steer_ids` that the session held before this prompt have joined it too, once it has begun."""

    async def steer(self, session: Session, prompt: Prompt) -> None:
        """Add a prompt to the run that is going on. `observe` gives its id, and says whether it has joined."""

    async def answer(self, session: Session, answer: Answer) -> None:
        """An ask that is no longer pending is not an error."""

    async def abort(self, session: Session) -> None: ...

    async def perform(self, job: Job) -> object:
        """Do a job from `core.jobs` and return what its docstring names. Raises `Unsupported` for a kind it lacks."""

    def release(self) -> None:
        """The room has nothing for OpenCode to do, until the next call."""

    def watch(self, session: Session | None) -> None:
        """The room is idle: send a `ForeignPrompt` if someone else prompts this session. None ends that.

        It is called often and for every room, so it neither polls nor starts a process. `prepare` finds what it missed.
        """


RuntimeFactory = Callable[[RoomContext], RoomRuntime]
