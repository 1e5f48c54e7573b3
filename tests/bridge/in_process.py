"""The bridge in the test's own event loop, with the fake runtime. It is driven like the daemon in `tests/e2e`."""

import asyncio
import contextvars
import time
from contextlib import AsyncExitStack, closing, contextmanager

from band_opencode.band.http import open_session
from band_opencode.bridge.agent import AgentRunner, Shared
from band_opencode.core.errors import FatalError
from band_opencode.core.secrets import Secrets
from band_opencode.ops.logs import configure_logging
from band_opencode.ops.metrics import Metrics
from band_opencode.settings import load_settings
from band_opencode.standins.daemon import DaemonProcess
from band_opencode.store.journal import Journal
from band_opencode.tasks import Pacer
from band_opencode.tools.custom import load_custom_tools
from tests.support.fake_runtime import FakeOpenCode
from tests.support.world import World

IDLE_CHECKS_PER_S = 100

_bridge_tasks = contextvars.ContextVar("bridge_tasks")


@contextmanager
def tracking_tasks():
    """Note each task that a bridge starts, however indirectly, so that a kill can end them all at once."""

    def create_task(loop, coroutine, context=None):
        task = asyncio.Task(coroutine, loop=loop, context=context)
        tasks = _bridge_tasks.get(None) if context is None else context.get(_bridge_tasks)
        if tasks is not None:
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        return task

    loop = asyncio.get_running_loop()
    loop.set_task_factory(create_task)
    try:
        yield
    finally:
        loop.set_task_factory(None)


class DirectEndpoint:
    """Hands each agent's toolbox to the fake, with no MCP server between them."""

    def __init__(self, opencode):
        self._toolboxes = opencode.toolboxes

    def add(self, token, toolbox):
        self._toolboxes[token] = toolbox

    def remove(self, token):
        self._toolboxes.pop(token, None)

    async def ensure(self, preferred_port=None):
        return "memory://tools"


class InProcessDaemon(DaemonProcess):
    """The agents alone. Locks, signals, the monitor and an agent that fails alone are tested on the real daemon."""

    def __init__(self, folder, config, opencode):
        super().__init__(folder, config, {"HOME": str(folder)})
        self.agents = {}
        self._opencode = opencode
        self._main, self._tasks = None, set()

    @property
    def is_running(self):
        return bool(self._main) and not self._main.done()

    def status(self, name="coder"):
        return self.agents[name].status(time.time())

    async def start(self):
        self.state_dir.mkdir(parents=True, exist_ok=True)
        self.write_config()
        context = contextvars.Context()
        context.run(_bridge_tasks.set, self._tasks)
        self._main = asyncio.create_task(self._run(), context=context)

    async def wait(self):
        """The exit code that the daemon would have."""
        await asyncio.wait([self._main])
        return 0 if self._main.cancelled() else self._main.result()

    async def stop(self):
        if self._main is None:
            return None
        self._main.cancel()
        return await self.wait()

    async def kill(self):
        """Every task is cancelled where it stands, so the outbox is not flushed."""
        for task in self._tasks:
            task.cancel()
        await self.wait()

    def write(self, text):
        """The log's file."""
        self.lines.extend(text.splitlines())

    def flush(self):
        pass

    def isatty(self):
        return False

    async def _run(self):
        try:
            async with AsyncExitStack() as stack:
                await self._wire(stack)
                async with asyncio.TaskGroup() as group:
                    for agent in self.agents.values():
                        group.create_task(agent.run())
        except* FatalError as errors:
            error = errors.exceptions[0]
            self.lines.append(f"band-opencode: {error}")
        return error.exit_code

    async def _wire(self, stack):
        settings = load_settings(self.config_path, environ=self.environment)
        secrets = Secrets(settings.secret_values())
        configure_logging(settings.log_level, secrets, self)
        http = await stack.enter_async_context(open_session())
        endpoint, runtime = DirectEndpoint(self._opencode), self._opencode.runtime
        shared = Shared(settings, http, endpoint, runtime, secrets, Metrics(), Pacer(IDLE_CHECKS_PER_S))
        self.agents = {}
        for name, agent in settings.agents.items():
            journal = stack.enter_context(closing(Journal(self.state_dir / f"{name}.sqlite3")))
            self.agents[name] = AgentRunner(agent, journal, load_custom_tools(agent.custom_tools), shared)


class InProcessWorld(World):
    """`opencode` is a `FakeOpenCode`."""

    patience_s = 15

    def __init__(self, folder, model):
        super().__init__(folder, model, shared_opencode=None, runtime="serve")
        self.opencode = FakeOpenCode(model)
        self.opencode.environment["HOME"] = str(folder / "home")

    async def prepare(self, **keys):
        self.config["defaults"] |= keys
        self._stack.enter_context(tracking_tasks())
        self._stack.push_async_callback(self.opencode.interrupt)
        self.daemon = InProcessDaemon(self.folder / "bridge", self.config, self.opencode)

    def is_daemon_running(self):
        return self.daemon.is_running
