"""A room that drives a runtime directly, with no bridge."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace

from band_opencode.core.effects import Prompt
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Progress
from band_opencode.core.secrets import Secrets
from band_opencode.daemon.runtimes import Runtimes
from band_opencode.settings import load_settings
from band_opencode.standins.opencode import OpenCodeServer, opencode_environment
from band_opencode.tools.toolbox import Result
from tests.support.opencode_2 import path_with_opencode_2
from tests.support.world import PATIENCE_S

AUTO = Choices()
TOKEN = "the-tool-token"


class EchoToolbox:
    tools = (SimpleNamespace(name="echo", description="Says it back.", schema={"type": "object"}),)

    async def call(self, name, arguments, session_id=None):
        return Result(arguments["word"])


class Room:
    """The bridge's side of the protocol, at its plainest."""

    def __init__(self, kind, model, project):
        self.kind, self.model, self.project = kind, model, project
        self.runtime = self.session = self.prompt = None
        self.news = []

    async def prepare(self, *steps, text="go", system="Be brief.", choices=AUTO):
        self.session, prompt_id = await self.runtime.prepare(self.session, choices)
        self.prompt = Prompt(prompt_id, system, f"{text} {self.model.script(*steps)}", choices)

    async def send(self):
        await self.runtime.send(self.session, self.prompt, [])

    async def start(self, *steps, **how):
        await self.prepare(*steps, **how)
        await self.send()

    async def run(self, *steps, **how):
        await self.start(*steps, **how)
        return await self.reaches(Progress.ENDED)

    async def observe(self):
        return await self.runtime.observe(self.session, self.prompt.id)

    async def answer(self, answer):
        await self.runtime.answer(self.session, answer)

    async def steer(self, text, *steps, prompt_id=None):
        prompt_id = prompt_id or (await self.sees(lambda seen: seen.next_prompt_id)).next_prompt_id
        steer = replace(self.prompt, id=prompt_id, text=f"{text} {self.model.script(*steps)}")
        await self.runtime.steer(self.session, steer)
        return steer

    async def sees(self, condition):
        """A prompt that is just starting or ending can look lost or cut for a moment, so this looks again."""
        async with asyncio.timeout(PATIENCE_S):
            while not condition(seen := await self.observe()):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return seen

    async def reaches(self, progress):
        return await self.sees(lambda seen: seen.progress is progress)

    async def asks(self, count=1):
        return (await self.sees(lambda seen: len(seen.asks) == count)).asks

    async def hears(self, kind):
        await self.model.until(lambda: any(isinstance(news, kind) for news in self.news), PATIENCE_S)


async def open_real(stack, kind, model, folder):
    """Returns the `RuntimeFactory` that the daemon would have."""
    config = f'state_dir = "{folder}"\n[agents.coder]\napi_key = "a-band-key"\ndirectory = "project"\n'
    if kind in ("serve", "serve2"):
        path = path_with_opencode_2() if kind == "serve2" else None
        server = await stack.enter_async_context(OpenCodeServer(folder / "home", model.base_url, path=path))
        environment = server.environment | {"OPENCODE_BASE_URL": server.url}
    else:
        environment = opencode_environment(folder / "home", model.base_url)
    (path := folder / "config.toml").touch(mode=0o600)
    path.write_text(config)
    runtimes = Runtimes(load_settings(path, environ=environment), Secrets(), lambda: None, private_server=False)
    await stack.enter_async_context(aclosing(runtimes))
    return runtimes.for_room
