"""A room's work in one running process, some of it over ACP and some over HTTP."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from band_opencode.core.asks.types import Answer, PermissionAnswer
from band_opencode.core.effects import Prompt
from band_opencode.core.model import attachments
from band_opencode.core.model.choices import SETTINGS, Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem, UnknownChoice
from band_opencode.core.state import Session
from band_opencode.opencode.acp.link import Link
from band_opencode.opencode.acp.options import NO_VARIANT
from band_opencode.opencode.client import route
from band_opencode.opencode.config import Config
from band_opencode.opencode.process.handle import Broken
from band_opencode.opencode.protocol import RoomContext
from band_opencode.opencode.runtime import Runtime, ServerHost
from band_opencode.opencode.session import new_prompt_id
from band_opencode.opencode.v1 import messages, prompts, transcript
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v1.prompt_watcher import PromptWatcher1
from band_opencode.opencode.v1.server import Server1
from band_opencode.opencode.v1.session import settings_for
from band_opencode.opencode.wording import not_resumed

CHANGE_TIMEOUT_S = 55
OPTIONS_WAIT_S = 4


class _Process(ServerHost):
    def __init__(self, server: Server1) -> None:
        self._server = server

    @property
    def server(self) -> Server1:
        return self._server

    async def reach(self, for_a_new_prompt: bool = False) -> Server1:
        return self._server


class AcpSession(Runtime):
    """What ACP cannot carry goes to the HTTP server in the same process, as for any other room."""

    def __init__(self, link: Link, server: Server1, context: RoomContext, system_file: Path) -> None:
        super().__init__(_Process(server), context)
        self.link = link
        self.lacks_options = False
        self.has_bad_login = False  # a process keeps the credentials that it started with
        self._system_file = system_file  # OpenCode reads it into the system prompt for every model call

    @property
    def is_prompt_stored(self) -> bool:
        return isinstance(self._prompt_watcher, PromptWatcher1) and self._prompt_watcher.is_stored

    async def announce_foreign_prompts(self, session: Session) -> None:
        opened = await self._open(session)
        await opened.announce_foreign_prompts_before_a_turn(await opened.record())

    async def _project(self, session: Session | None = None) -> Project1:
        """That session's, or else the room's."""
        directory = await self._reach()
        project = directory.of(session) if session else await directory.locate()
        assert isinstance(project, Project1)
        return project

    async def prepare(self, session: Session | None, choices: Choices) -> tuple[Session, str]:
        self._stop_watching_the_prompt()
        project = await self._project()
        record = await self._record(project, session)
        catalog = await self._make_sure_of(choices, project, session, record)
        session_id = await self.attach(session)
        await self.apply(choices)
        await project.ensure_tools(self._context.tools)  # ACP does not say whether they connected
        mode = self.link.options.current.get("mode", choices.mode)
        if session and record:
            await self._open_in(project, session).make_ready(record, choices.but("mode", mode), catalog)
        else:
            settings = await settings_for(project, self._context, mode)
            await project.instance.call("PATCH", route("session", session_id), settings)
        return Session(session_id, project.directory), new_prompt_id()

    async def attach(self, session: Session | None) -> str:
        if session and session.id == self.link.session_id:
            return session.id
        project, tools = await self._project(), self._context.tools
        url = await tools.url()
        try:
            session_id = await self.link.attach(session.id if session else None, project.directory, tools, url)
        except Problem as problem:
            if session is None:
                raise
            failure = not_resumed(session, problem)
            raise (Broken(str(failure)) if isinstance(problem, Broken) else failure) from problem
        project.note_registered(tools, url)
        return session_id

    async def apply(self, choices: Choices, deadline: float | None = None) -> None:
        """Bring the session in line with the choices, each acknowledged before the next."""
        now, options = asyncio.get_running_loop().time, self.link.options
        deadline = deadline or now() + CHANGE_TIMEOUT_S
        config = await (await self._project()).config()
        auto_model = None if choices.model else await self._auto_model(config, choices.mode)
        for setting in SETTINGS:
            if (value := options.change_for(setting, choices, auto_model, config.default_mode)) is None:
                continue
            try:
                await self.link.set(setting, value, deadline - now() - (OPTIONS_WAIT_S if setting == "model" else 0))
            except UnknownChoice:
                if choices.get(setting):  # under `auto`, whatever OpenCode keeps is right
                    raise
                continue
            if setting == "model":
                await self._await_variants(value in config.models and bool(config.models[value].variants))

    async def _auto_model(self, config: Config, mode: str | None) -> str | None:
        """What OpenCode would pick by itself. Over ACP it never does: each prompt names the `model` option."""
        assert self.link.session_id
        instance = (await self._project()).instance
        catalog = config.catalog(mode, await instance.get(route("session", self.link.session_id)))
        return catalog.stand_in() or catalog.auto_model

    async def _await_variants(self, has_any: bool) -> None:
        options = self.link.options
        with suppress(TimeoutError):
            async with asyncio.timeout(OPTIONS_WAIT_S if has_any else 0):
                await options.has_variants.wait()
        self.lacks_options = has_any and not options.has_variants.is_set()
        if not options.has_variants.is_set():
            options.forget_variants()  # they were the last model's

    async def send(self, session: Session, prompt: Prompt, files: Sequence[attachments.File]) -> None:
        link, project = self.link, await self._project(session)
        instance = project.instance
        if link.is_prompting:
            return
        if earlier_id := await prompts.find(instance, session.id, prompt.id):
            earlier = transcript.ours(await messages.since(instance, session.id, earlier_id))
            if transcript.has_begun(earlier):
                return
            await instance.call("DELETE", route("session", session.id, "message", earlier_id))  # stored, never run
        await self.attach(session)  # these two do nothing, unless a command or a crash came after `prepare`
        await self.apply(prompt.choices)
        model = (await project.config()).models.get(link.options.current.get("model", ""))
        about_files, media = attachments.present(files, model.media if model and not prompt.without_media else ())
        self._system_file.touch(mode=0o600)
        self._system_file.write_text(prompt.system, "utf-8")
        opened = self._open_in(project, session)
        self._watch_prompt(await opened.watch_prompt(prompt.id, is_stored_under_its_id=False), session)
        link.prompt(prompt.id, prompt.text + about_files, media)

    async def steer(self, session: Session, prompt: Prompt) -> None:
        """Over HTTP, where a prompt can be given its id. The system text is in the file already."""
        current = self.link.options.current
        variant = current.get("variant")
        in_use = Choices(current.get("model"), None if variant == NO_VARIANT else variant, current.get("mode"))
        pinned = Choices(*(prompt.choices.get(setting) or in_use.get(setting) for setting in SETTINGS))
        await super().steer(session, replace(prompt, system="", choices=pinned))

    async def observe(self, session: Session, prompt_id: str, steer_ids: Sequence[str] = ()) -> Observation:
        link = self.link
        was_prompting = link.is_prompting
        await self._dismiss_stale_requests(session)
        observation = await super().observe(session, prompt_id, steer_ids)
        self.has_bad_login |= bool(observation.error and "opencode auth login" in str(observation.error))
        if observation.progress is not Progress.LOST or link.prompt_id != prompt_id:
            return observation
        if was_prompting:
            return replace(observation, progress=Progress.BUSY, error=None)  # it has not got as far as the model yet
        return replace(observation, error=observation.error or link.failure)

    async def answer(self, session: Session, answer: Answer) -> None:
        """ACP has no place for a reason, a question, a subagent's ask, or any ask but the oldest."""
        if isinstance(answer, PermissionAnswer) and not answer.feedback and self.link.client.requests:
            request = self.link.client.requests[0]
            oldest = next(iter((await self._own_asks(session)).items()), None)
            if oldest == (answer.ask_id, request.call_id) and request.answer(answer.decision):
                return
        await super().answer(session, answer)

    async def _dismiss_stale_requests(self, session: Session) -> None:
        """An ask that was settled over HTTP, or rejected along with another, still comes over ACP."""
        if requests := list(self.link.client.requests):
            waiting = (await self._own_asks(session)).values()
            for request in requests:
                if request.call_id not in waiting:
                    request.dismiss()

    async def _own_asks(self, session: Session) -> dict[str, str]:
        """The session's pending permissions, oldest first, each with the id that ACP knows it by."""
        instance = (await self._project(session)).instance
        listed = sorted(await instance.get("/permission"), key=lambda ask: ask["id"])
        return {
            a["id"]: a["tool"]["callID"] if a.get("tool") else a["id"] for a in listed if a["sessionID"] == session.id
        }
