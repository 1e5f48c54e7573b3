"""Wires the process together, and takes it apart in the opposite order.

daemon ─┬─ monitor: status socket, health, systemd
        ├─ the control socket, the webhooks' listener, and reloads
        ├─ opencode's event stream (and, with --serve, the server itself)
        ├─ the `opencode acp` processes, each with its own event stream
        ├─ the MCP endpoint, from first use
        └─ each agent ─┬─ socket, idle checks
                       ├─ polling its forge, and posting there
                       ├─ a busy room's claim, call, job and working indicator
                       └─ an outbox lane with something to send
"""

import asyncio
import os
import re
import signal
import sys
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any

import structlog

from band_opencode import __version__
from band_opencode.band.http import open_session
from band_opencode.bridge.agent import Shared
from band_opencode.bridge.control_socket import ControlSocket
from band_opencode.core.secrets import Secrets
from band_opencode.core.status import DaemonStatus
from band_opencode.daemon.agents import Agents
from band_opencode.daemon.reloading import Reloader
from band_opencode.daemon.runtimes import Runtimes
from band_opencode.daemon.webhook_listener import WebhookListener
from band_opencode.opencode.account import Account
from band_opencode.ops import control
from band_opencode.ops.local_socket import serve_locally
from band_opencode.ops.metrics import Metrics
from band_opencode.ops.monitor import monitor
from band_opencode.settings import Settings
from band_opencode.settings.files import home
from band_opencode.settings.rereading import ConfigSource
from band_opencode.tasks import Pacer
from band_opencode.tools.endpoint import ToolEndpoint

log = structlog.get_logger()

IDLE_CHECKS_PER_S = 4  # for the whole process
_SECRET_VARIABLE = re.compile(r"(API_?KEY|(ACCESS|SECRET|SERVICE)_KEY|_TOKEN|_TOKEN_BEDROCK|_PAT|_SECRET|PASSWORD)$")


async def run(settings: Settings, secrets: Secrets, source: ConfigSource, serve: bool = False) -> None:
    """Returns after SIGTERM or SIGINT. Raises `FatalError` when there is no point in going on."""
    stop, started_at, metrics = asyncio.Event(), time.time(), Metrics()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    hung_up = _listen_for_sighup(stop)
    secrets.add(*(value for name, value in settings.environ.items() if _SECRET_VARIABLE.search(name)))
    secrets.add(*Account(settings.environ, home(settings.environ)).secrets())

    async with AsyncExitStack() as stack:
        runtimes = Runtimes(settings, secrets, partial(metrics.reconnected, None, "opencode"), private_server=serve)
        await stack.enter_async_context(aclosing(runtimes))
        endpoint = ToolEndpoint()
        stack.push_async_callback(endpoint.close)
        shared = Shared(
            settings,
            await stack.enter_async_context(open_session()),
            endpoint,
            runtimes.for_room,
            secrets,
            metrics,
            Pacer(IDLE_CHECKS_PER_S, in_batches=True),
        )
        agents = await stack.enter_async_context(aclosing(Agents(shared, runtimes.wait_for_private_server)))
        webhooks = await stack.enter_async_context(aclosing(WebhookListener(agents.running, secrets)))
        reloader = Reloader(source, settings, secrets, agents, runtimes, webhooks)
        await stack.enter_async_context(aclosing(reloader))
        await reloader.start(hung_up)

        def status() -> DaemonStatus:
            link, stuck = runtimes.shared_server_state, runtimes.stuck_directories
            reports = tuple(agent.status(time.time()) for agent in agents.running.values())
            return DaemonStatus(os.getpid(), __version__, started_at, link, reports, len(asyncio.all_tasks()), stuck)

        control_socket = ControlSocket(agents.running, reloader.answer)
        await stack.enter_async_context(serve_locally(settings.state_dir, control.KIND, control_socket.answer))
        stopping = await stack.enter_async_context(_in_background(stop.wait()))
        async with monitor(state_dir=settings.state_dir, listen=settings.health.listen, status=status, metrics=metrics):
            log.info("started", version=__version__, agents=list(settings.agents))
            await asyncio.wait([agents.failure, stopping], return_when=asyncio.FIRST_COMPLETED)
        if agents.failure.done():
            raise agents.failure.result()
        log.info("stopping")


def _listen_for_sighup(stop: asyncio.Event) -> asyncio.Event:
    """It asks for a reload, unless it means that the terminal with our log has been closed."""
    hung_up, had_a_terminal = asyncio.Event(), sys.stderr.isatty()

    def note() -> None:
        if had_a_terminal and not sys.stderr.isatty():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # or each line of the log would raise
            stop.set()
        else:
            log.warning("got SIGHUP; reloading")
            hung_up.set()

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, note)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # `run` has held back any that came before
    return hung_up


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, Any]) -> AsyncIterator[asyncio.Task[Any]]:
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
