"""The smallest call to a model that each version of OpenCode can make: no tools, no project text, no session left.

A prompt in a project would carry its AGENTS.md, so the call is made outside any, if the model is the same there.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

import httpx

from band_opencode.confine.outside import NO_PROJECT
from band_opencode.core.output.text import plain
from band_opencode.net.http import read_at_most
from band_opencode.opencode.client import Client, NoAnswer, decode, route
from band_opencode.opencode.permissions import rule
from band_opencode.opencode.project import Project
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.server import Server
from band_opencode.opencode.v1.api import Instance
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.v1.prompts import model_reference
from band_opencode.opencode.v2 import api as api2
from band_opencode.opencode.v2.project import Project2, model_name
from band_opencode.opencode.wording import is_passing

TIMEOUT_S = 60
POLL_S = 0.2
MAX_ANSWER_BYTES = 1_000_000
PROMPT = "This only tests the connection. Answer with the one word: ok"


class NeedsTheProjectsText(Exception):
    pass


class Busy(Exception):
    """The provider is overloaded, limits the rate or does not answer, which may pass."""


class Failed(Exception):
    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class Call:
    directory: str
    _send: Callable[[], Awaitable[None]]

    @property
    def is_the_projects(self) -> bool:
        return self.directory != NO_PROJECT

    async def make(self) -> None:
        """Raises `Busy` or `Failed`."""
        try:
            await self._send()
        except TimeoutError:
            raise Busy(f"it is busy or out of reach, and I stopped waiting after {TIMEOUT_S} s") from None


async def prepare(name: str, server: Server, project: Project) -> Call:
    outside = server.project(NO_PROJECT)
    is_the_same_outside = await _set_up_of(name, project) == await _set_up_of(name, outside)
    if is_the_same_outside and isinstance(outside, Project1):
        prompt = {"model": model_reference(name), "parts": [{"type": "text", "text": PROMPT}]}
        return Call(NO_PROJECT, partial(_in_a_session, outside.instance, "message", prompt))
    if is_the_same_outside:
        return Call(NO_PROJECT, partial(_without_a_session, server.api, name))
    # OpenCode 1 adds nothing of the project's when it sums up a session, but may have another model do that.
    if isinstance(project, Project1) and not (await project.config()).agents.get("compaction", {}).get("model"):
        return Call(project.directory, partial(_in_a_session, project.instance, "summarize", model_reference(name)))
    raise NeedsTheProjectsText


async def _set_up_of(name: str, project: Project) -> object:
    """What decides where a call goes, and with which login."""
    if name not in (await project.config()).models:
        return None
    if isinstance(project, Project2):
        model = next(each for each in await project.location.get("/model") if model_name(each) == name)
        return [model.get(key) for key in ("modelID", "package", "settings", "headers")]
    assert isinstance(project, Project1)
    provider_id, _, model_id = name.partition("/")
    providers = (await project.instance.get("/config/providers"))["providers"]
    provider = next(each for each in providers if each["id"] == provider_id)
    model = provider["models"][model_id]
    return [provider.get("key"), provider.get("options"), model["api"], model.get("headers")]


async def _in_a_session(instance: Instance, action: str, body: Json) -> None:
    session = await instance.post("/session", {"title": "band-opencode doctor", "permission": [rule("*", "*", "deny")]})
    path = route("session", session["id"])
    calling = asyncio.create_task(instance.post(f"{path}/{action}", body, timeout=2 * TIMEOUT_S))
    try:
        async with asyncio.timeout(TIMEOUT_S):
            while not calling.done():
                status = (await instance.get("/session/status")).get(session["id"], {})
                if status.get("type") == "retry":  # it would go on for minutes
                    raise Busy(plain(status["message"]))
                await asyncio.wait([calling], timeout=POLL_S)
        await calling
        newest = (await instance.get(f"{path}/message", limit="1"))[-1]["info"]
    finally:
        calling.cancel()
        await instance.post(f"{path}/abort")
        await instance.call("DELETE", path)
    if error := newest.get("error"):
        data = error.get("data") or {}
        code = HTTPStatus.UNAUTHORIZED if error["name"] == "ProviderAuthError" else data.get("statusCode")
        raise _error(data.get("message") or error["name"], code)


async def _without_a_session(api: Client, name: str) -> None:
    """`Client.call` would take the 502 that carries the provider's error for OpenCode being down."""
    body = {"prompt": PROMPT, "model": api2.model_reference(name)}
    try:
        async with asyncio.timeout(TIMEOUT_S), api.request("POST", "/api/experimental/generate/text", body) as response:
            raw = await read_at_most(response, MAX_ANSWER_BYTES)
    except httpx.RequestError as error:
        raise NoAnswer("no connection") from error
    if response.is_success:
        return
    answer = {}
    with suppress(ValueError):
        answer = decode(raw or b"")
    message = answer.get("message") or f"OpenCode answered {response.status_code}"
    if answer.get("reason") == "transport":
        raise Busy(plain(message))
    raise _error(message, HTTPStatus.UNAUTHORIZED if answer.get("reason") == "authentication" else answer.get("status"))


def _error(message: str, status: int | None) -> Busy | Failed:
    return Busy(plain(message)) if is_passing(status) else Failed(plain(message), status)
