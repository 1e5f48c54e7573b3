"""The control socket's messages, and its client. A connection carries one JSON line each way."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from band_opencode.core.errors import FatalError
from band_opencode.core.jobs import SessionAddress
from band_opencode.ops.local_socket import connected
from band_opencode.settings.rereading import ConfigSource

KIND = "control"
ANSWER_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class FindRoom:
    """Which of the daemon's agents are in this room?"""

    room: str
    agent: str | None
    kind: Literal["find_room"] = "find_room"


@dataclass(frozen=True, slots=True)
class Send:
    agent: str
    room_id: str
    key: str
    text: str
    fresh: bool
    ship: bool = False
    kind: Literal["send"] = "send"


@dataclass(frozen=True, slots=True)
class AwaitOutcome:
    agent: str
    key: str
    kind: Literal["await_outcome"] = "await_outcome"


@dataclass(frozen=True, slots=True)
class Identify:
    """Which process is this, and on which config?"""

    kind: Literal["identify"] = "identify"


@dataclass(frozen=True, slots=True)
class Reload:
    credentials: dict[str, str] | None = field(repr=False)  # for a daemon that cannot read the files itself
    kind: Literal["reload"] = "reload"


@dataclass(frozen=True, slots=True)
class Locate:
    """Where is this room's session? Asking also keeps an acp process from ending as idle."""

    agent: str
    room_id: str
    kind: Literal["locate"] = "locate"


@dataclass(frozen=True, slots=True)
class Prune:
    agent: str | None
    kind: Literal["prune"] = "prune"


@dataclass(frozen=True, slots=True)
class Answer:
    error: str | None = None
    text: str = ""
    rooms: tuple[tuple[str, str], ...] = ()  # agent and room id
    pid: int = 0
    address: SessionAddress | None = None
    agents: tuple[str, ...] = ()  # that the order applied to
    source: ConfigSource | None = None


Order = FindRoom | Send | AwaitOutcome | Identify | Reload | Locate | Prune
ORDER: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="kind")], config={"defer_build": True})
ANSWER = TypeAdapter(Answer)


def ask(path: Path, order: Order, timeout_s: float | None = ANSWER_TIMEOUT_S) -> Answer:
    """Raises `ConnectionError` or `FileNotFoundError` if no daemon is there, or it leaves before it answers."""
    with connected(path) as connection, connection.makefile("rb") as lines:
        connection.settimeout(timeout_s)
        try:
            connection.sendall(ORDER.dump_json(order) + b"\n")
            line = lines.readline()
        except TimeoutError:
            raise FatalError(f"The daemon at {path} did not answer in {timeout_s} s. Restart it.") from None
        if not line.endswith(b"\n"):
            raise ConnectionResetError
        return ANSWER.validate_json(line)
