"""What a room does in one of OpenCode's sessions. Each version has its own way."""

import asyncio
import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Protocol

from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.events import ForeignPrompt
from band_opencode.core.jobs import Redo, Undo, Undone
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import FileChange, Observation
from band_opencode.core.model.problems import Problem, SessionBusy
from band_opencode.core.model.usage import Usage
from band_opencode.core.state import Session
from band_opencode.git import undo
from band_opencode.git.running import Git, RunsPrograms
from band_opencode.git.undo import Step
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.wording import SESSION_BUSY


def new_prompt_id() -> str:
    """An id in OpenCode's own form, which sorts by time. Some releases mishandle one that sorts out of place."""
    return f"msg_{int(time.time() * 1000) * 4096 % 2**48:012x}{secrets.token_hex(7)}"


class PromptWatcher(Protocol):
    """Passes on one prompt's events as hints and narration, and reads where it stands."""

    prompt_id: str

    async def observe(self) -> Observation: ...

    def close(self) -> None: ...


class OpenSession(ABC):
    """It keeps nothing between calls."""

    def __init__(self, session: Session, context: RoomContext) -> None:
        self.session = session
        self.context = context

    @abstractmethod
    async def record(self) -> Json:
        """What OpenCode has stored about it, with its `directory`. Raises `SessionGone`."""

    @abstractmethod
    async def make_ready(self, record: Json, choices: Choices, catalog: Catalog) -> None:
        """Leave it with no asks, and with the room's rules and choices. Raises `SessionBusy`."""

    # A prompt

    @abstractmethod
    async def watch_prompt(self, prompt_id: str, is_stored_under_its_id: bool) -> PromptWatcher: ...

    async def make_way_for_a_repeat(self, prompt_id: str) -> None:  # noqa: B027
        """The prompt may have been sent before, and never run."""

    @abstractmethod
    async def send(self, prompt: Prompt, files: Sequence[File], catalog: Catalog | None) -> None: ...

    @abstractmethod
    async def steer(self, prompt: Prompt, catalog: Catalog | None) -> None: ...

    async def came_before(self, steer_id: str, prompt_id: str) -> bool:
        """Then it is in the history that the prompt's run was given."""
        steer_at = await self._stored_at(steer_id)
        return steer_at is not None and steer_at <= (await self._stored_at(prompt_id) or -math.inf)

    @abstractmethod
    async def _stored_at(self, prompt_id: str) -> float | None:
        """When its words entered the session's history, if they have."""

    @abstractmethod
    async def answer(self, answer: Answer) -> None: ...

    @abstractmethod
    async def abort(self) -> None: ...

    # Work that a plugin, a background command or a person has started in it

    @abstractmethod
    def shows_new_work(self, type: str, data: Json) -> bool:
        """Whether an event, while the room has no turn, is a reason to read the session."""

    @abstractmethod
    async def has_worked_since(self, when: float) -> bool:
        """Or is busy. Every idle room asks at a start and after a gap in the events, so one reading serves them all."""

    @abstractmethod
    async def is_busy(self, record: Json) -> bool: ...

    @abstractmethod
    async def announce_foreign_prompts(self) -> None:
        """Tell the room of those that began after the last that it followed. If it followed none, of the newest."""

    async def _announce(self, prompts: Iterable[tuple[str, str]]) -> None:
        for prompt_id, text in prompts:
            self.context.notify(ForeignPrompt(self.session.id, prompt_id, text))
        await asyncio.sleep(0)  # a turn that has given way is cancelled here, before it touches the session

    async def announce_foreign_prompts_before_a_turn(self, record: Json) -> None:
        """In a session whose turns were never followed, only what is running counts."""
        if self.session.followed_prompt_id or await self.is_busy(record):
            await self.announce_foreign_prompts()

    # Its past turns

    @abstractmethod
    async def diff(self, first_prompt_id: str) -> list[FileChange]: ...

    async def undo(self, job: Undo, run_program: RunsPrograms) -> Undone:
        """The files are ours to revert: OpenCode would put back whole ones, whoever had changed them."""
        git = await self._git_for_undoing(run_program)
        undone = await undo.undo(git, job, await self._steps_since(job.prompt_id), self._run_beside_snapshots)
        await self._take_out(job.prompt_id)
        return undone

    async def redo(self, job: Redo, run_program: RunsPrograms) -> None:
        await undo.redo(await self._git_for_undoing(run_program), job.prompt_id)
        await self._put_back()

    async def _git_for_undoing(self, run_program: RunsPrograms) -> Git:
        await self._require_directory()
        if await self.is_busy(record := await self.record()):
            raise SessionBusy(SESSION_BUSY)
        if (revert := record.get("revert")) and revert.get("files") != []:  # as ours has on OpenCode 2
            raise Problem(
                "OpenCode itself has undone a turn here, and its redo can overwrite later edits. "
                "Use its terminal for that, or send the model a message."
            )
        return Git(run_program, record["directory"])

    @abstractmethod
    async def _require_directory(self) -> None: ...

    @abstractmethod
    async def _steps_since(self, prompt_id: str) -> list[Step]: ...

    @abstractmethod
    async def _run_beside_snapshots(self, argv: Sequence[str]) -> object:
        """Where OpenCode's own git runs."""

    @abstractmethod
    async def _take_out(self, prompt_id: str) -> None:
        """The messages from that prompt on. The next prompt makes it final. No file changes."""

    @abstractmethod
    async def _put_back(self) -> None: ...

    @abstractmethod
    async def compact(self, model: str) -> Usage: ...
