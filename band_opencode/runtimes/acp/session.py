"""A room's work in one running process, some of it over ACP and some over HTTP."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from band_opencode.background.tasks import Tasks
from band_opencode.core.asks.types import Answer, PermissionAnswer
from band_opencode.core.effects import Prompt
from band_opencode.core.model import attachments
from band_opencode.core.model.choices import SETTINGS, Choices
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem, UnknownChoice
from band_opencode.core.state import Session
from band_opencode.runtimes.acp.link import Link
from band_opencode.runtimes.acp.options import NO_VARIANT
from band_opencode.runtimes.api1 import messages, prompts, transcript
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.api1.session_client import SessionClient
from band_opencode.runtimes.http.client import route
from band_opencode.runtimes.http.config import Config
from band_opencode.runtimes.http.wording import not_resumed
from band_opencode.runtimes.process.handle import Broken
from band_opencode.runtimes.protocol import RoomContext

CHANGE_TIMEOUT_S = 55
OPTIONS_WAIT_S = 4


class AcpSession:
    def __init__(self, link: Link, server: Server, tasks: Tasks, context: RoomContext, system_file: Path) -> None:
        self.link = link
        self.http = SessionClient(server, tasks, context)
        self.lacks_options = False
        self.has_bad_login = False  # a process keeps the credentials that it started with
        self._context = context
        self._system_file = system_file  # OpenCode reads it into the system prompt for every model call

    async def prepare(self, session: Session | None, choices: Choices) -> Session:
        http = self.http
        http.stop_watching()
        instance, stored = await http.room_instance(), await http.stored(session)
        if session:
            await http.announce_foreign_prompts(session)
        await http.check(stored, choices)
        session_id = await self.attach(session)
        await self.apply(choices)
        await http.server.project(instance).ensure_tools(self._context.tools)  # ACP does not say whether they connected
        mode = self.link.options.current.get("mode", choices.mode)
        if stored:
            await http.make_ready(stored, mode)
        else:
            settings = {"title": self._context.title, "permission": await http.rules(mode)}
            await instance.call("PATCH", route("session", session_id), settings)
        return Session(session_id, instance.directory)

    async def attach(self, session: Session | None) -> str:
        if session and session.id == self.link.session_id:
            return session.id
        instance, tools = await self.http.room_instance(), self._context.tools
        url = await tools.url()
        try:
            session_id = await self.link.attach(session.id if session else None, instance.directory, tools, url)
        except Problem as problem:
            if session is None:
                raise
            failure = not_resumed(session, problem)
            raise (Broken(str(failure)) if isinstance(problem, Broken) else failure) from problem
        self.http.server.project(instance).note_registered(tools, url)
        return session_id

    async def apply(self, choices: Choices, deadline: float | None = None) -> None:
        """Bring the session in line with the choices, each acknowledged before the next."""
        now, options = asyncio.get_running_loop().time, self.link.options
        deadline = deadline or now() + CHANGE_TIMEOUT_S
        config = await self.http.server.project(await self.http.room_instance()).config()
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
        instance = await self.http.room_instance()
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
        link, instance = self.link, self.http.instance(session)
        if link.is_prompting:
            return
        if earlier_id := await prompts.find(instance, session.id, prompt.id):
            earlier = transcript.ours(await messages.since(instance, session.id, earlier_id))
            if any(message["info"]["role"] == "assistant" for message in earlier):
                return
            await instance.call("DELETE", route("session", session.id, "message", earlier_id))  # stored, never run
        await self.attach(session)  # these two do nothing, unless a command or a crash came after `prepare`
        await self.apply(prompt.choices)
        model = (await self.http.server.project(instance).config()).models.get(link.options.current.get("model", ""))
        about_files, media = attachments.present(files, model.media if model and not prompt.without_media else ())
        self._system_file.touch(mode=0o600)
        self._system_file.write_text(prompt.system, "utf-8")
        self.http.watch_prompt(session, prompt.id, None)
        link.prompt(prompt.id, prompt.text + about_files, media)

    async def steer(self, session: Session, prompt: Prompt) -> None:
        """Over HTTP, where a prompt can be given its id. The system text is in the file already."""
        current = self.link.options.current
        variant = current.get("variant")
        in_use = Choices(current.get("model"), None if variant == NO_VARIANT else variant, current.get("mode"))
        pinned = Choices(*(prompt.choices.get(setting) or in_use.get(setting) for setting in SETTINGS))
        await self.http.add_prompt(session, replace(prompt, system="", choices=pinned))

    async def observe(self, session: Session, prompt_id: str) -> Observation:
        link = self.link
        was_prompting = link.is_prompting
        await self._dismiss_stale_requests(session)
        observation = await self.http.observe(session, prompt_id)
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
        await self.http.answer(session, answer)

    async def _dismiss_stale_requests(self, session: Session) -> None:
        """An ask that was settled over HTTP, or rejected along with another, still comes over ACP."""
        if requests := list(self.link.client.requests):
            waiting = (await self._own_asks(session)).values()
            for request in requests:
                if request.call_id not in waiting:
                    request.dismiss()

    async def _own_asks(self, session: Session) -> dict[str, str]:
        """The session's pending permissions, oldest first, each with the id that ACP knows it by."""
        listed = sorted(await self.http.instance(session).get("/permission"), key=lambda ask: ask["id"])
        return {
            a["id"]: a["tool"]["callID"] if a.get("tool") else a["id"] for a in listed if a["sessionID"] == session.id
        }
