"""The running agents, and what each of them holds: its state file and its key's lock."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import structlog

from band_opencode.bridge.agent import AgentRunner, Shared
from band_opencode.bridge.leaving import cannot_be_taken_over
from band_opencode.core.errors import SetupError
from band_opencode.settings import AgentSettings
from band_opencode.store.journal import Journal
from band_opencode.store.locks import lock_key, lock_state
from band_opencode.tools.custom import load_custom_tools

log = structlog.get_logger()

Wanted = Mapping[str, AgentSettings]


class Agents:
    def __init__(self, shared: Shared, wait_for_opencode: Callable[[], Awaitable[None]]) -> None:
        self.running: dict[str, AgentRunner] = {}
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._shared = shared
        self._wait_for_opencode = wait_for_opencode
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._journals: dict[str, tuple[Journal, ExitStack]] = {}
        self._key_locks: dict[str, ExitStack] = {}  # by key, which can pass from one name to another
        self._is_switching = False

    def prepare(self, wanted: Wanted) -> dict[str, AgentRunner]:
        """The agents that have to be started or restarted. It may raise, and leaves the running ones alone."""
        return {
            name: self._prepare(settings)
            for name, settings in wanted.items()
            if name not in self.running or not self.running[name].can_take(settings)
        }

    async def check_keys(self, prepared: Mapping[str, AgentRunner]) -> None:
        """A mistyped key must not take the place of one that works. An agent that is off has nothing to lose."""
        if not self.running:
            return
        off = [agent.settings.api_key for agent in self.running.values() if agent.problem]
        checks = (agent.sign_in.check_key() for agent in prepared.values() if agent.settings.api_key not in off)
        for refusal in await asyncio.gather(*checks, return_exceptions=True):
            if refusal:
                raise refusal

    def check_that_turns_go_on(self, wanted: Wanted, prepared: Mapping[str, AgentRunner]) -> None:
        keys = [settings.api_key for settings in wanted.values()]
        for name, agent in self.running.items():
            if name in prepared:
                cut_off = list(filter(cannot_be_taken_over, agent.busy_rooms()))
            else:  # Band allows a key one connection, so an agent cannot finish up under its old name
                cut_off = agent.busy_rooms() if name not in wanted and agent.settings.api_key in keys else []
            if cut_off:
                raise SetupError(
                    f"Agent {name} has to restart for this change, which would interrupt its turn in "
                    f"{cut_off[0].state.title or cut_off[0].id}. Reload once that has ended, or `/stop` it."
                )

    async def switch_to(self, wanted: Wanted, prepared: Mapping[str, AgentRunner]) -> list[str]:
        """Returns a sentence for each change. A busy agent is removed by a later call, once its turns have ended."""
        before, changes, leaving = dict(self.running), [], []
        self._shared.tool_namespaces.update(settings.mcp_server_name for settings in wanted.values())
        for name, agent in before.items():
            if name in wanted and name not in prepared:
                if agent.is_being_removed or agent.settings != wanted[name]:
                    changes.append(f"{'Kept' if agent.is_being_removed else 'Updated'} agent {name}.")
                agent.take(wanted[name])
            elif name not in wanted and agent.busy_rooms():
                agent.finish_up()
                changes.append(f"Agent {name} will be removed once its running turns have ended.")
            else:
                agent.is_leaving = True
                leaving.append(agent)
        self._is_switching = True
        for warnings in await asyncio.gather(*(self._stop(agent, agent.name not in wanted) for agent in leaving)):
            changes += warnings
        self._is_switching = False
        for name in [agent.name for agent in leaving if agent.name not in wanted]:
            del self.running[name], self._tasks[name]
            changes.append(f"Removed agent {name}.")
        for name, agent in prepared.items():
            self.running[name], self._tasks[name] = agent, asyncio.create_task(self._run(agent))
            changes.append(f"{'Restarted' if name in before else 'Added'} agent {name}.")
        for agent in leaving:
            agent.retired.set()
        self._fail_if_all_are_off()
        return changes

    def release_unused(self) -> None:
        for name in self._journals.keys() - self.running.keys():
            self._journals.pop(name)[1].close()
        keys = {agent.settings.api_key.get_secret_value() for agent in self.running.values()}
        for key in self._key_locks.keys() - keys:
            self._key_locks.pop(key).close()

    async def aclose(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        self.running.clear()
        self.release_unused()

    def _prepare(self, settings: AgentSettings) -> AgentRunner:
        name, key = settings.name, settings.api_key.get_secret_value()
        if name not in self._journals:
            held = ExitStack()
            self._journals[name] = held.enter_context(_journal(self._shared.settings.state_dir, name)), held
        if key not in self._key_locks:
            held = ExitStack()
            held.enter_context(lock_key(name, key))
            self._key_locks[key] = held
        custom_tools = load_custom_tools(settings.custom_tools, settings.mcp_server_name)
        return AgentRunner(settings, self._journals[name][0], custom_tools, self._shared)

    async def _run(self, agent: AgentRunner) -> None:
        """An agent that Band turns away stays off alone, until it is the last."""
        try:
            await self._wait_for_opencode()
            await agent.run()
        except SetupError as error:
            agent.problem = str(error)
            self._fail_if_all_are_off()
            if not self.failure.done():
                log.error("agent is off until the next start", cause=agent.problem)
        except Exception as error:
            self._fail(error)

    async def _stop(self, agent: AgentRunner, is_removed: bool) -> list[str]:
        self._tasks[agent.name].cancel()
        await asyncio.wait([self._tasks[agent.name]])
        return await agent.let_go_of_opencode(is_removed)

    def _fail_if_all_are_off(self) -> None:
        problems = [agent.problem for agent in self.running.values()]
        if problems and all(problems) and not self._is_switching:
            self._fail(SetupError(" ".join(filter(None, problems))))

    def _fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)


@contextmanager
def _journal(state_dir: Path, name: str) -> Iterator[Journal]:
    with lock_state(state_dir, name), closing(Journal(state_dir / f"{name}.sqlite3")) as journal:
        yield journal
