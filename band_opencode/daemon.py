"""Wires the process together, and takes it apart in the opposite order.

daemon ─┬─ monitor: status socket, health, systemd
        ├─ opencode's event stream (and, with --serve, the server itself)
        ├─ the `opencode acp` processes, each with its own event stream
        ├─ the MCP endpoint, from first use
        └─ each agent ─┬─ socket, idle checks
                       ├─ a busy room's claim, call, job and working indicator
                       └─ an outbox lane with something to send
"""

import asyncio
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

import aiohttp
import structlog

from band_opencode import __version__
from band_opencode.band.http import open_session
from band_opencode.bridge.agent import AgentRunner, Shared
from band_opencode.bridge.tasks import Pacer
from band_opencode.core.errors import SetupError
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import DaemonStatus
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.monitor import monitor
from band_opencode.runtimes.api1.api import Api
from band_opencode.runtimes.api1.server import Server
from band_opencode.runtimes.process.private_server import PrivateServer
from band_opencode.runtimes.protocol import RuntimeFactory
from band_opencode.runtimes.serve1.runtime import ServeRuntime
from band_opencode.settings import Settings
from band_opencode.store.journal import Journal
from band_opencode.store.locks import lock_key, lock_state
from band_opencode.tools.custom import load_custom_tools
from band_opencode.tools.endpoint import ToolEndpoint

log = structlog.get_logger()

IDLE_CHECKS_PER_S = 5  # for the whole process
MAX_OPENCODE_CONNECTIONS = 256
PRIVATE_START_WAIT_S = 30
_SECRET_VARIABLE = re.compile(r"(API_KEY|ACCESS_KEY|_TOKEN|_SECRET|PASSWORD)$")


async def run(settings: Settings, secrets: Secrets, serve: bool = False) -> None:
    """Returns after SIGTERM or SIGINT. Raises `FatalError` when there is no point in going on."""
    stop, started_at, metrics = asyncio.Event(), time.time(), Metrics()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    secrets.add(*(value for name, value in settings.environ.items() if _SECRET_VARIABLE.search(name)))

    async with AsyncExitStack() as stack:
        journals = {name: _open_journal(stack, settings, name) for name in settings.agents}
        custom_tools = {name: load_custom_tools(agent.custom_tools) for name, agent in settings.agents.items()}
        runtimes, server = await _open_runtimes(stack, settings, secrets, metrics, serve)
        endpoint = ToolEndpoint()
        stack.push_async_callback(endpoint.close)
        shared = Shared(
            settings,
            await stack.enter_async_context(open_session()),
            endpoint,
            lambda context: runtimes[context.policy.runtime](context),
            secrets,
            metrics,
            Pacer(IDLE_CHECKS_PER_S),
        )
        agents = [AgentRunner(a, journals[name], custom_tools[name], shared) for name, a in settings.agents.items()]

        def status() -> DaemonStatus:
            link = server.stream.state if server else "off"
            reports = tuple(agent.status(time.time()) for agent in agents)
            return DaemonStatus(os.getpid(), __version__, started_at, link, reports, len(asyncio.all_tasks()))

        running = await stack.enter_async_context(_in_background(_run_agents(agents, server if serve else None)))
        stopping = await stack.enter_async_context(_in_background(stop.wait()))
        async with monitor(state_dir=settings.state_dir, listen=settings.health.listen, status=status, metrics=metrics):
            log.info("started", version=__version__, agents=list(settings.agents))
            await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
        if running.done():
            running.result()
        log.info("stopping")


def _open_journal(stack: AsyncExitStack, settings: Settings, name: str) -> Journal:
    stack.enter_context(lock_state(settings.state_dir, name))
    stack.enter_context(lock_key(name, settings.agents[name].api_key.get_secret_value()))
    return stack.enter_context(closing(Journal(settings.state_dir / f"{name}.sqlite3")))


async def _open_runtimes(
    stack: AsyncExitStack, settings: Settings, secrets: Secrets, metrics: Metrics, serve: bool
) -> tuple[dict[str, RuntimeFactory], Server | None]:
    """The runtimes that some room uses, by their name in the config, and the shared server if there is one."""
    wanted = {policy.runtime for agent in settings.agents.values() for policy in agent.policies}
    # This session reads no proxy variables: OpenCode is on this host.
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=MAX_OPENCODE_CONNECTIONS, keepalive_timeout=4))
    await stack.enter_async_context(http)
    runtimes: dict[str, RuntimeFactory] = {}
    server = None
    if "serve" in wanted:
        opencode = settings.opencode
        password = opencode.password.get_secret_value() if opencode.password else None
        api = Api(http, opencode.base_url, opencode.username, password)
        if serve:
            private = PrivateServer(settings.child_environment())
            secrets.add(private.password)
            await stack.enter_async_context(_in_background(private.run()))
            api = Api(http, private.url, private.username, private.password)
        server = Server(api, secrets, partial(metrics.reconnected, None, "opencode"))
        await stack.enter_async_context(_in_background(server.stream.run()))
        runtimes["serve"] = partial(ServeRuntime, server, opencode.worktree_idle_s)
    if "acp" in wanted:
        from band_opencode.runtimes.acp import open_runtime  # the protocol's models take a second to load

        folder, limits = settings.state_dir / "acp", settings.acp
        runtimes["acp"] = await stack.enter_async_context(
            open_runtime(
                http, secrets, settings.child_environment(), folder, limits.max_processes, limits.idle_timeout_s
            )
        )
    return runtimes, server


async def _run_agents(agents: Sequence[AgentRunner], private_server: Server | None) -> None:
    """An agent that Band turns away stays off alone, until it is the last."""
    if private_server:  # or rooms with a backlog would be told that OpenCode is down
        with suppress(TimeoutError):
            await asyncio.wait_for(private_server.has_connected.wait(), PRIVATE_START_WAIT_S)

    async def run_one(agent: AgentRunner) -> None:
        try:
            await agent.run()
        except SetupError as error:
            agent.problem = str(error)
            if all(other.problem for other in agents):
                raise
            log.error("agent is off until the next start", cause=agent.problem)

    try:
        async with asyncio.TaskGroup() as group:
            for agent in agents:
                group.create_task(run_one(agent))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, Any]) -> AsyncIterator[asyncio.Task[Any]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
