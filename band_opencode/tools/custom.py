"""The operator's own Python functions, served as tools.

Each call gets a thread of its own, and an async function gets an event loop of its own in that thread. So a
function that blocks holds up neither the rooms nor the process's exit.
"""

import asyncio
import contextvars
import functools
import importlib
import inspect
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import structlog

from band_opencode.core.errors import SetupError
from band_opencode.opencode.protocol import server_name
from band_opencode.tools.caller import ToolError
from band_opencode.tools.groups import GROUPS
from band_opencode.tools.tool import Call, Tool, parameters_of

log = structlog.get_logger()

MAX_FULL_NAME_LENGTH = 64  # providers refuse every prompt that offers a tool with a longer one
MAX_CALLS_PER_TOOL = 64
MAX_CALLS_PER_TOOL_AND_ROOM = 8


def longest_name(prefix: str) -> int:
    """The model knows a tool by its server's name and its own. `prefix` is the agent's `mcp_server_name`."""
    return MAX_FULL_NAME_LENGTH - len(f"{server_name(prefix, 'any agent')}_")


def load_custom_tools(entries: Sequence[str], prefix: str = "band") -> list[Tool]:
    """Each entry is `module:function`."""
    taken = {tool.name for group in GROUPS.values() for tool in group}
    tools = []
    for entry in entries:
        tool = _load(entry, longest_name(prefix))
        if tool.name in taken:
            raise _bad(entry, f"another tool is named {tool.name}. Rename the function, or list it only once")
        taken.add(tool.name)
        tools.append(tool)
    return tools


def _load(entry: str, max_length: int) -> Tool:
    module, _, name = (part.strip() for part in entry.partition(":"))
    if not module or not name:
        raise _bad(entry, 'write it as "module:function"')
    if not re.fullmatch(rf"\w{{1,{max_length}}}", name, re.ASCII):
        raise _bad(
            entry,
            f"name the function with at most {max_length} ASCII letters, digits and underscores, "
            f"so that with `mcp_server_name` it fits the {MAX_FULL_NAME_LENGTH} characters that providers allow",
        )
    try:
        function = getattr(importlib.import_module(module), name, None)
    except (Exception, SystemExit) as error:
        raise _bad(entry, f"importing it failed ({_brief(error)}). Fix the module, or add it to PYTHONPATH") from None
    if not callable(function) or not inspect.isroutine(inspect.unwrap(function)):
        raise _bad(entry, f"{module} has no function {name}. Check the spelling")
    return _describe(entry, name, function)


def _describe(entry: str, name: str, function: Callable[..., Any]) -> Tool:
    try:
        signature = inspect.signature(function).parameters.values()
        for each in signature:
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise _bad(entry, f"make {each.name} an ordinary named parameter")
            if each.annotation is each.empty:
                raise _bad(entry, f"give the parameter {each.name} a type annotation")
        parameters = parameters_of(function, signature)
        if "chat_id" in parameters:
            parameters["chat_id"] = (parameters["chat_id"][0], ...)
        tool = Tool(name, inspect.getdoc(function) or name, parameters, _Isolated(name, function).run)
        _ = tool.schema  # An unusable annotation should stop the start, not the first turn.
    except SetupError:
        raise
    except Exception as error:
        raise _bad(entry, f"use only types that JSON can carry in its signature ({_brief(error)})") from None
    return tool


def _bad(entry: str, problem: str) -> SetupError:
    return SetupError(f"custom_tools entry {entry!r}: {problem}.")


def _brief(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


class _DaemonThreads(ThreadPoolExecutor):
    """The standard pool's threads are waited for at exit."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return future


class _Isolated:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        self._running: dict[Future[Any], str] = {}
        """Each call's room. A call that was given up on counts until its thread really ends."""

    async def run(self, call: Call, /, **arguments: Any) -> object:
        room_id = call.caller.room_id
        self._running = {future: room for future, room in self._running.items() if not future.done()}
        rooms = list(self._running.values())
        if len(rooms) >= MAX_CALLS_PER_TOOL or rooms.count(room_id) >= MAX_CALLS_PER_TOOL_AND_ROOM:
            raise ToolError(f"Too many earlier calls of {self._name} are still running. Try again later.")
        abandoned: Future[None] = Future()
        future = _DaemonThreads().submit(self._work, functools.partial(self._function, **arguments), abandoned)
        self._running[future] = room_id
        try:
            value = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            abandoned.set_result(None)
            raise
        return "Done." if value is None else value

    def _work(self, function: Callable[[], Any], abandoned: Future[None]) -> object:
        try:
            value = function()
            return asyncio.run(_until(abandoned, value)) if inspect.isawaitable(value) else value
        except ToolError:
            raise
        except BaseException as error:  # SystemExit too, which would stop the daemon's loop.
            if not abandoned.done():
                log.exception("a custom tool failed", tool=self._name)
            raise ToolError(f"{self._name} failed with {type(error).__name__}. The operator's log has more.") from None


async def _until(abandoned: Future[None], work: Awaitable[object]) -> object:
    asyncio.get_running_loop().set_default_executor(_DaemonThreads())
    task = asyncio.ensure_future(work)
    asyncio.wrap_future(abandoned).add_done_callback(lambda _: task.cancel())
    return await task
