"""Wires the process together, and takes it apart in the opposite order.

daemon ─┬─ monitor: status socket, health, systemd
        ├─ the control socket, and the webhooks' listener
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
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from functools import partial
from typing import Any

import structlog

from band_opencode import __version__
from band_opencode.band.http import open_session
from band_opencode.bridge.agent import AgentRunner, Shared
from band_opencode.bridge.pacing import Pacer
from band_opencode.core.errors import SetupError
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import DaemonStatus
from band_opencode.ops import control
from band_opencode.ops.local_socket import serve_locally
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.monitor import monitor
from band_opencode.origins.control_socket import ControlSocket
from band_opencode.runtimes.registry import Runtimes
from band_opencode.settings import Settings
from band_opencode.store.journal import Journal
from band_opencode.store.locks import lock_key, lock_state
from band_opencode.tools.custom import load_custom_tools
from band_opencode.tools.endpoint import ToolEndpoint

log = structlog.get_logger()

IDLE_CHECKS_PER_S = 4  # for the whole process
_SECRET_VARIABLE = re.compile(r"(API_KEY|ACCESS_KEY|_TOKEN|_SECRET|PASSWORD)$")


async def run(settings: Settings, secrets: Secrets, serve: bool = False) -> None:
    """Returns after SIGTERM or SIGINT. Raises `FatalError` when there is no point in going on."""
    stop, started_at, metrics = asyncio.Event(), time.time(), Metrics()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    secrets.add(*(value for name, value in settings.environ.items() if _SECRET_VARIABLE.search(name)))

    async with AsyncExitStack() as stack:
        journals = {name: _open_journal(stack, settings, name) for name in settings.agents}
        custom_tools = {
            name: load_custom_tools(agent.custom_tools, agent.mcp_server_name)
            for name, agent in settings.agents.items()
        }
        runtimes = Runtimes(settings, secrets, partial(metrics.reconnected, None, "opencode"), private_server=serve)
        await stack.enter_async_context(aclosing(runtimes))
        # Opening the configured ones now stops the daemon on a faulty set-up, before any room depends on it.
        runtimes.open(policy.runtime for agent in settings.agents.values() for policy in agent.policies)
        endpoint = ToolEndpoint()
        stack.push_async_callback(endpoint.close)
        shared = Shared(
            settings,
            await stack.enter_async_context(open_session()),
            endpoint,
            runtimes.for_room,
            secrets,
            metrics,
            Pacer(IDLE_CHECKS_PER_S),
        )
        agents = [AgentRunner(a, journals[name], custom_tools[name], shared) for name, a in settings.agents.items()]

        def status() -> DaemonStatus:
            link, stuck = runtimes.shared_server_state, runtimes.stuck_directories
            reports = tuple(agent.status(time.time()) for agent in agents)
            return DaemonStatus(os.getpid(), __version__, started_at, link, reports, len(asyncio.all_tasks()), stuck)

        by_name = {agent.name: agent for agent in agents}
        await stack.enter_async_context(serve_locally(settings.state_dir, control.KIND, ControlSocket(by_name).answer))
        if settings.webhooks.listen:
            from band_opencode.origins.webhooks import serve_webhooks  # most daemons never pay for its imports

            await stack.enter_async_context(serve_webhooks(settings.webhooks.listen, by_name, secrets))
        running = await stack.enter_async_context(_in_background(_run_agents(agents, runtimes)))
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


async def _run_agents(agents: Sequence[AgentRunner], runtimes: Runtimes) -> None:
    """An agent that Band turns away stays off alone, until it is the last."""
    await runtimes.wait_for_private_server()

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
