"""A room's session on OpenCode 1."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.model import attachments
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import SessionBusy
from band_opencode.core.model.usage import Usage
from band_opencode.core.state import Session
from band_opencode.git import undo
from band_opencode.git.running import SLOW_S
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.session import OpenSession
from band_opencode.opencode.v1 import asks, history, messages, permissions, programs, prompts, transcript
from band_opencode.opencode.v1.asks import SessionTree
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v1.prompt_watcher import PromptWatcher1
from band_opencode.opencode.wording import SESSION_BUSY


async def settings_for(project: Project1, context: RoomContext, mode: str | None) -> Json:
    """A session's title and permission rules."""
    rules = permissions.session_rules(context.tools, (await project.config()).rules(mode), context.must_ask)
    return {"title": context.title, "permission": rules}


class Session1(OpenSession):
    def __init__(self, project: Project1, session: Session, context: RoomContext) -> None:
        super().__init__(session, context)
        self._project = project
        self._instance = project.instance
        self._tree = SessionTree(project, session.id, context.tools.name, context.must_ask)
        self._path = route("session", session.id)

    async def record(self) -> Json:
        return dict(await self._instance.get(self._path))

    async def make_ready(self, record: Json, choices: Choices, catalog: Catalog) -> None:
        """The choices travel with each prompt."""
        if await self.is_busy(record):
            raise SessionBusy(SESSION_BUSY)
        await self._tree.reject_leftovers()
        await history.delete_undone(self._instance, record)
        await history.delete_unfinished_compactions(self._instance, self.session.id)
        rules = (await settings_for(self._project, self.context, choices.mode))["permission"]
        await permissions.enforce(self._instance, record, rules)

    # A prompt

    async def watch_prompt(self, prompt_id: str, is_stored_under_its_id: bool) -> PromptWatcher1:
        return PromptWatcher1(self._tree, self.context, prompt_id, prompt_id if is_stored_under_its_id else None)

    async def make_way_for_a_repeat(self, prompt_id: str) -> None:
        """OpenCode runs only the newest prompt, so one that never ran has to be stored anew behind any others."""
        stored = await messages.since(self._instance, self.session.id, prompt_id)
        if len(transcript.ours(stored)) == 1 < len(stored):
            await self._instance.call("DELETE", self._path + route("message", prompt_id))

    async def send(self, prompt: Prompt, files: Sequence[attachments.File], catalog: Catalog | None) -> None:
        if prompt.without_media:
            await history.drop_files(self._instance, self.session.id, prompt.id)
        about_files, media = attachments.present(files, prompt.media_taken(catalog))
        body = prompts.body(_with_a_model_on_offer(prompt, catalog), about_files, media)
        await self._instance.post(f"{self._path}/prompt_async", body)

    async def steer(self, prompt: Prompt, catalog: Catalog | None) -> None:
        if await self._stored_at(prompt.id):  # storing it again would put it behind later ones
            return
        body = prompts.body(_with_a_model_on_offer(prompt, catalog), "", ())
        body["parts"][0]["metadata"] = transcript.STEER_MARK
        await self._instance.post(f"{self._path}/prompt_async", body)

    async def _stored_at(self, prompt_id: str) -> float | None:
        message_id = await prompts.message_id(self._instance, self.session.id, prompt_id)
        with suppress(NotFound):
            message = await messages.one(self._instance, self.session.id, message_id)
            if message["parts"]:  # a kill can come between a message and its text
                return float(message["info"]["time"]["created"])
        return None

    async def answer(self, answer: Answer) -> None:
        await asks.send_answer(self._instance, answer)

    async def abort(self) -> None:
        await self._instance.post(f"{self._path}/abort")
        await self._tree.reject_leftovers()

    # Work that others start

    def shows_new_work(self, type: str, data: Json) -> bool:
        is_own_message = type == "message.updated" and data["sessionID"] == self.session.id
        return is_own_message and data["info"].get("parentID", "") > self.session.followed_prompt_id

    async def has_worked_since(self, when: float) -> bool:
        project, policy = self._project, self.context.policy
        # Asking a worktree would have the shared server load it, and there is one for every room.
        if policy.runs_on == "serve" and self.context.worktree():
            project = cast(Project1, project.server.project(policy.directory, policy.workspace))
        return await project.recent_work.has_any(self.session.id, when)

    async def is_busy(self, record: Json) -> bool:
        return self.session.id in await self._instance.get("/session/status")

    async def announce_foreign_prompts(self) -> None:
        session_id, after_id = self.session.id, self.session.followed_prompt_id
        newest = await messages.newest(self._instance, session_id)
        if newest is None or (newest["role"] == "assistant" and newest["parentID"] <= after_id):
            return
        if after_id:
            stored = await messages.back_to(self._instance, session_id, after_id)
        else:
            stored = await messages.since(self._instance, session_id, newest.get("parentID") or newest["id"])
        await self._announce(transcript.foreign_prompts(stored, after_id))

    # Its past turns

    async def diff(self, first_prompt_id: str) -> list[FileChange]:
        return await history.diff(self._instance, self.session.id, first_prompt_id)

    async def _require_directory(self) -> None:
        await self._project.require()

    async def _steps_since(self, prompt_id: str) -> list[undo.Step]:
        return await history.steps_since(self._instance, self.session.id, prompt_id, self.context.tools.name)

    async def _run_beside_snapshots(self, argv: Sequence[str]) -> object:
        return await programs.run(self._instance, argv, SLOW_S)

    async def _take_out(self, prompt_id: str) -> None:
        await history.take_out(self._instance, await self.record(), prompt_id)

    async def _put_back(self) -> None:
        await history.note_undone(self._instance, await self.record(), [])

    async def compact(self, model: str) -> Usage:
        await history.delete_undone(self._instance, await self.record())
        return await history.compact(self._instance, self.session.id, model)


def _with_a_model_on_offer(prompt: Prompt, catalog: Catalog | None) -> Prompt:
    if catalog is None or prompt.choices.model:
        return prompt
    return replace(prompt, choices=prompt.choices.but("model", catalog.stand_in()))
