"""A room's session on OpenCode 2."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import structlog

from band_opencode.core.asks.types import Answer
from band_opencode.core.effects import Prompt
from band_opencode.core.model import attachments
from band_opencode.core.model.choices import Catalog, Choices
from band_opencode.core.model.observations import FileChange
from band_opencode.core.model.problems import Problem, SessionBusy, SessionGone, Unreachable
from band_opencode.core.model.usage import Usage
from band_opencode.core.output.text import plain
from band_opencode.core.state import Session
from band_opencode.git import undo
from band_opencode.opencode.client import NoAnswer, route
from band_opencode.opencode.config import Config
from band_opencode.opencode.project import RecentWork
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.session import OpenSession
from band_opencode.opencode.v2 import history, messages, permissions, terminal, transcript
from band_opencode.opencode.v2.activity import ActivityReader
from band_opencode.opencode.v2.api import Api, model_reference
from band_opencode.opencode.v2.asks import SessionTree
from band_opencode.opencode.v2.project import model_name
from band_opencode.opencode.v2.prompt_watcher import PromptWatcher2
from band_opencode.opencode.wording import SESSION_BUSY

log = structlog.get_logger()

WIND_DOWN_S = 5


def settings_for(config: Config, context: RoomContext, choices: Choices, catalog: Catalog) -> Json:
    """A session's mode, permission rules and, if there is one to name, model."""
    mode, model = choices.mode or config.default_mode, _model(config, catalog, choices)
    rules = permissions.session_rules(context.tools, config.rules(mode), context.must_ask)
    return {"agent": mode, "permissions": rules} | ({"model": model} if model else {})


class Session2(OpenSession):
    def __init__(
        self,
        tree: SessionTree,
        session: Session,
        context: RoomContext,
        recent_work: RecentWork,
        leaving: asyncio.Task[None] | None,
    ) -> None:
        super().__init__(session, context)
        self._tree, self._project, self._api = tree, tree.project, tree.api
        self._recent_work = recent_work
        self._leaving = leaving
        self._path = route("session", session.id)

    async def record(self) -> Json:
        if self._leaving:
            await asyncio.wait([self._leaving])  # or it would overwrite the next turn's rules
        try:
            record = await self._api.get(self._path)
        except SessionGone:
            await _require_sessions_carried_over(self._api)
            record = await self._api.get(self._path)
        return dict(record, directory=record["location"]["directory"])

    async def make_ready(self, record: Json, choices: Choices, catalog: Catalog) -> None:
        if await self.is_busy(record):
            raise SessionBusy(SESSION_BUSY)
        if record.get("outcome") == "failed" and "revert" not in record:
            await history.forget_refused_files(self._api, self.session.id)
        wanted, changes = settings_for(await self._project.config(), self.context, choices, catalog), []
        if record.get("permissions") != wanted["permissions"] or not transcript.is_ours(record):
            ours = {"permissions": wanted["permissions"], "metadata": record.get("metadata", {}) | transcript.OURS}
            changes.append(self._api.send("PATCH", self._path, ours))
        if record.get("agent") != wanted["agent"]:
            changes.append(self._api.post(f"{self._path}/agent", {"agent": wanted["agent"]}))
        if "model" in wanted and not _is_same(wanted["model"], record.get("model")):
            changes.append(self._api.post(f"{self._path}/model", {"model": wanted["model"]}))
        await asyncio.gather(*changes)

    # A prompt

    async def watch_prompt(self, prompt_id: str, is_stored_under_its_id: bool) -> PromptWatcher2:
        if not is_stored_under_its_id:
            await self.record()  # it may be a session that OpenCode 1 began
        return PromptWatcher2(self._tree, self.context, await self._reader(), prompt_id)

    async def _reader(self) -> ActivityReader:
        return ActivityReader(self.context.tools.name, self._project.directory, await self._project.root())

    async def send(self, prompt: Prompt, files: Sequence[attachments.File], catalog: Catalog | None) -> None:
        system_text = route("experimental", "session", self.session.id, "instructions", "entries", "band")
        await self._api.send("PUT", system_text, {"value": prompt.system})
        if prompt.without_media:  # OpenCode would keep the prompt as it first came
            await self._api.send("DELETE", self._path + route("inbox", prompt.id))
        about_files, media = attachments.present(files, prompt.media_taken(catalog))
        await self._post_prompt(prompt.id, prompt.text + about_files, media)

    async def steer(self, prompt: Prompt, catalog: Catalog | None) -> None:
        await self._post_prompt(prompt.id, prompt.text, ())

    async def _post_prompt(self, id: str, text: str, media: Sequence[attachments.File]) -> None:
        """OpenCode takes each id once. A `file://` address would get round the session's rules."""
        files = [{"uri": file.as_data_url(), "name": file.attachment.name} for file in media]
        body: Json = {"id": id, "text": text, "delivery": "steer", "metadata": transcript.OURS}
        await self._api.post(f"{self._path}/prompt", body | {"files": files} if files else body)

    async def _stored_at(self, prompt_id: str) -> float | None:
        message = await messages.one(self._api, self.session.id, prompt_id)
        return message["time"]["created"] if message else None

    async def answer(self, answer: Answer) -> None:
        await self._tree.answer(answer)

    async def abort(self) -> None:
        """A steer that is waiting stays in the session, and the model gets it with the next prompt."""
        await self._api.post(f"{self._path}/interrupt")
        with suppress(NoAnswer):  # the room aborts again for as long as it is busy
            await self._api.wait_until_idle(self.session.id, WIND_DOWN_S)

    # Work that others start

    def shows_new_work(self, type: str, data: Json) -> bool:
        return type in ("session.inbox.delivered", "session.step.started") and data["sessionID"] == self.session.id

    async def has_worked_since(self, when: float) -> bool:
        return await self._recent_work.has_any(self.session.id, when)

    async def is_busy(self, record: Json) -> bool:
        """It is listed as active for a moment after its record says that it is idle."""
        has_gone_idle = record["time"].get("idle", 0) > record["time"].get("busy", 0)
        return not has_gone_idle and self.session.id in await self._api.get("/session/active")

    async def announce_foreign_prompts(self) -> None:
        after_id = self.session.followed_prompt_id

        def is_start(message: Json) -> bool:
            if not after_id:
                return bool(message["type"] == "user")
            return bool(message["id"] <= after_id and message["type"] != "synthetic")

        stored = await messages.back_to(self._api, self.session.id, is_start)
        await self._announce(transcript.foreign_prompts(stored, after_id))

    # Its past turns

    async def diff(self, first_prompt_id: str) -> list[FileChange]:
        return await history.diff(self._api, self.session.id, first_prompt_id)

    async def _require_directory(self) -> None:
        await self._project.require()

    async def _steps_since(self, prompt_id: str) -> list[undo.Step]:
        return await history.steps_since(self._api, self.session.id, prompt_id, await self._reader())

    async def _run_beside_snapshots(self, argv: Sequence[str]) -> object:
        return await terminal.run(self._project.location, argv)

    async def _take_out(self, prompt_id: str) -> None:
        if await messages.one(self._api, self.session.id, prompt_id):
            await self._api.post(f"{self._path}/revert/stage", {"messageID": prompt_id, "files": False})

    async def _put_back(self) -> None:
        await self._api.send("DELETE", f"{self._path}/revert")

    async def compact(self, model: str) -> Usage:
        return await history.compact(self._api, self.session.id)


async def _require_sessions_carried_over(api: Api) -> None:
    """After an upgrade, a session is missing until OpenCode has carried it over."""
    migration = await api.get("/experimental/migration/v1")
    if migration["status"] == "error":
        raise Problem(f"OpenCode failed to carry over its earlier sessions: {plain(migration['error'])}.")
    if migration["status"] != "completed":
        raise Unreachable("OpenCode is carrying over its earlier sessions.")


async def leave(api: Api, session_id: str) -> None:
    """The end of a background command wakes even a session that no room watches, which must not act unasked."""
    path = route("session", session_id)
    try:
        rules = (await api.get(path)).get("permissions", [])
        if (asking := permissions.with_asks(rules)) != rules:
            await api.send("PATCH", path, {"permissions": asking})
    except Problem as problem:
        log.info("could not change the rules of a session that the room left", cause=str(problem))


def _model(config: Config, catalog: Catalog, choices: Choices) -> Json | None:
    """A session keeps its last model and variant, so `auto` has to be spelled out too."""
    if not (name := choices.model or catalog.stand_in() or catalog.auto_model):
        return None
    of_mode = config.agents[choices.mode or config.default_mode]["model"]
    variant = choices.variant or (of_mode.get("variant") if of_mode and model_name(of_mode) == name else None)
    return model_reference(name) | ({"variant": variant} if variant else {})


def _is_same(model: Json, other: Json | None) -> bool:
    if other is None:
        return False
    return (model_name(model), transcript.variant_of(model)) == (model_name(other), transcript.variant_of(other))
