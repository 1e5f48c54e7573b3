"""The ACP connection to one process, and the session that is attached to it."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import quote

import acp
import structlog
from acp import schema

from band_opencode import __version__
from band_opencode.core.model.attachments import File
from band_opencode.core.model.choices import Setting
from band_opencode.core.model.problems import Bug, Problem, UnknownChoice
from band_opencode.core.output.text import plain
from band_opencode.opencode.acp.client import Client
from band_opencode.opencode.acp.options import IDS, Options
from band_opencode.opencode.process.handle import Broken
from band_opencode.opencode.protocol import ToolServer
from band_opencode.opencode.v1 import prompts

log = structlog.get_logger()
T = TypeVar("T")

PROTOCOL_VERSION = 1
REQUEST_TIMEOUT_S = 60
CANCEL_TIMEOUT_S = 2
CANCEL_TRIES = 4  # one that comes as the prompt is starting has no effect
INVALID_PARAMS = -32602


class Link:
    def __init__(
        self, process: asyncio.subprocess.Process, on_change: Callable[[], object], end: Callable[[], None]
    ) -> None:
        self.client = Client(on_change)
        self.session_id: str | None = None
        self.prompt_id: str | None = None  # the last one sent
        self.failure: Problem | None = None  # of that prompt
        self._connection = acp.connect_to_agent(cast(acp.Client, self.client), process.stdin, process.stdout)
        self._on_change = on_change
        self._end = end
        self._capabilities = schema.AgentCapabilities()
        self._prompting: asyncio.Task[None] | None = None

    @property
    def options(self) -> Options:
        return self.client.options

    @property
    def is_prompting(self) -> bool:
        return self._prompting is not None and not self._prompting.done()

    async def initialize(self) -> None:
        us = schema.Implementation(name="band-opencode", version=__version__)
        hello = await self._request(self._connection.initialize(PROTOCOL_VERSION, client_info=us))
        if hello.protocol_version != PROTOCOL_VERSION:
            raise Problem(f"OpenCode speaks ACP version {hello.protocol_version}, and I speak {PROTOCOL_VERSION}.")
        self._capabilities = hello.agent_capabilities or self._capabilities

    async def close(self) -> None:
        await self._connection.close()
        if self._prompting:
            await asyncio.wait([self._prompting])

    async def attach(self, session_id: str | None, directory: str, tools: ToolServer, url: str) -> str:
        """Resume a stored session, or without an id create one."""
        token = schema.HttpHeader(name="Authorization", value=f"Bearer {tools.token}")
        server = schema.HttpMcpServer(type="http", name=tools.name, url=url, headers=[token])
        where: dict[str, Any] = {"cwd": directory, "mcp_servers": [server]}
        sessions = self._capabilities.session_capabilities
        self.session_id, self.client.options = None, Options()
        if session_id is None:
            created = await self._request(self._connection.new_session(**where))
            session_id, options = created.session_id, created.config_options
        elif sessions and sessions.resume is not None:
            resumed = await self._request(self._connection.resume_session(session_id=session_id, **where))
            options = resumed.config_options
        elif self._capabilities.load_session:
            loaded = await self._request(self._connection.load_session(session_id=session_id, **where))
            options = loaded.config_options
        else:
            raise Problem("This OpenCode can neither resume nor load a session.")
        self.options.update(options)
        self.session_id = session_id
        return session_id

    async def set(self, setting: Setting, value: str, timeout_s: float) -> None:
        assert self.session_id
        options = self.options
        if setting == "model":
            options.has_variants.clear()
        request = self._connection.set_config_option(config_id=IDS[setting], session_id=self.session_id, value=value)
        try:
            answer = await self._request(request, timeout_s)
        except asyncio.CancelledError:
            self._end()  # the change may still land, at a time that nobody knows
            raise
        except Problem as problem:
            if problem.code != str(INVALID_PARAMS):
                raise
            raise UnknownChoice(
                setting, value, [o for o in options.offered.get(setting, ()) if o != value]
            ) from problem
        options.current[setting] = value
        options.update(answer.config_options)

    def prompt(self, prompt_id: str, text: str, media: Sequence[File]) -> None:
        # The label is hidden from the model. Coming first, it also keeps the text from being read as a command.
        hidden = schema.Annotations(audience=["user"])
        blocks = [
            schema.TextContentBlock(type="text", text=prompts.label(prompt_id), annotations=hidden),
            schema.TextContentBlock(type="text", text=text),
            *map(_block, media),
        ]
        self.prompt_id, self.failure = prompt_id, None
        self._prompting = asyncio.create_task(self._prompt(blocks))

    async def _prompt(self, blocks: list[Any]) -> None:
        assert self.session_id
        try:
            await self._request(self._connection.prompt(session_id=self.session_id, prompt=blocks), None)
        except Problem as problem:
            self.failure = problem
        except Exception:  # never tried again here, since the prompt may have begun
            log.exception("a prompt over acp failed")
            self.failure = Bug()
        finally:
            asyncio.get_running_loop().call_soon(self._on_change)

    async def cancel(self) -> bool:
        """Stop the prompt, if there is one. False if it would not stop, so that the process is being ended."""
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(CANCEL_TIMEOUT_S):
                while self.session_id and self._prompting and self.is_prompting:
                    await self._connection.cancel(session_id=self.session_id)
                    for request in self.client.requests:
                        request.dismiss()
                    await asyncio.wait([self._prompting], timeout=CANCEL_TIMEOUT_S / CANCEL_TRIES)
                return True
        self._end()
        return False

    async def _request(self, request: Awaitable[T], timeout_s: float | None = REQUEST_TIMEOUT_S) -> T:
        try:
            async with asyncio.timeout(timeout_s):
                return await request
        except acp.RequestError as error:
            raise Problem(f"OpenCode answered: {plain(str(error))}.", str(error.code)) from error
        except (OSError, ValueError) as error:  # a closed pipe, a timeout, or an answer that is not ACP
            self._end()
            raise Broken("OpenCode's process stopped answering. Try again; the operator's log has more.") from error


def _block(file: File) -> schema.ImageContentBlock | schema.EmbeddedResourceContentBlock:
    """Always the bytes themselves: OpenCode would read a link without asking."""
    data, uri = b64encode(file.data or b"").decode(), "attachment:///" + quote(file.attachment.name, safe="")
    if file.media_type.startswith("image/"):
        return schema.ImageContentBlock(type="image", mime_type=file.media_type, data=data, uri=uri)
    blob = schema.BlobResourceContents(uri=uri, mime_type=file.media_type, blob=data)
    return schema.EmbeddedResourceContentBlock(type="resource", resource=blob)
