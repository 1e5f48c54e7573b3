"""Puts a config into force, at the start and at each reload. Whatever can fail comes before anything changes."""

import asyncio
import importlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NoReturn

import structlog

from band_opencode.core.errors import FatalError
from band_opencode.core.secrets import Secrets
from band_opencode.daemon.agents import Agents
from band_opencode.daemon.runtimes import Runtimes
from band_opencode.daemon.webhook_listener import WebhookListener
from band_opencode.ops.control import Answer, Identify, Reload
from band_opencode.ops.logs import configure_logging
from band_opencode.settings import Settings
from band_opencode.settings.rereading import ConfigSource
from band_opencode.tasks import Tasks

log = structlog.get_logger()

FIXED_AT_START = ("state_dir", "band", "opencode", "acp", "health")
REMOVAL_CHECK_S = 1


class Reloader:
    def __init__(
        self,
        source: ConfigSource,
        settings: Settings,
        secrets: Secrets,
        agents: Agents,
        runtimes: Runtimes,
        webhooks: WebhookListener,
    ) -> None:
        self._source = source
        self._settings = settings
        self._secrets = secrets
        self._agents = agents
        self._runtimes = runtimes
        self._webhooks = webhooks
        self._one_at_a_time = asyncio.Lock()
        self._tasks = Tasks()
        self._removing: asyncio.Task[None] | None = None
        self._runtimes_at_start = _runtimes_of(settings)

    async def start(self, hung_up: asyncio.Event) -> None:
        await self._apply(self._settings)
        for warning in _without_a_listener(self._settings):
            log.warning("webhooks are off", cause=warning)
        for problem in await self._runtimes.why_rooms_cannot_be_confined():
            log.error("confined rooms will run nothing", cause=problem)
        self._tasks.supervise("reloads on SIGHUP", lambda: self._reload_at_each(hung_up))

    async def aclose(self) -> None:
        await self._tasks.close()

    async def answer(self, order: Identify | Reload) -> Answer:
        if isinstance(order, Identify):
            return Answer(pid=os.getpid(), source=self._source)
        answer: asyncio.Future[Answer] = asyncio.Future()

        async def reload() -> None:
            answer.set_result(await self._reload(order.credentials))

        self._tasks.spawn(reload())  # a client that hangs up must not leave it half done
        return await asyncio.shield(answer)

    async def _reload_at_each(self, hung_up: asyncio.Event) -> NoReturn:
        while True:
            await hung_up.wait()
            hung_up.clear()
            await self._reload(None)

    async def _reload(self, credentials: Mapping[str, str] | None) -> Answer:
        async with self._one_at_a_time:
            try:
                return Answer(text=self._secrets.mask("\n".join(await self._read_and_apply(credentials))))
            except FatalError as error:
                log.error("reload refused", cause=str(error))
                return Answer(error=self._secrets.mask(f"Nothing was changed. {error}"))
            except Exception:
                log.exception("reload failed")
                return Answer(error="The reload failed unexpectedly. The daemon's log has the cause.")
            finally:
                self._agents.release_unused()

    async def _read_and_apply(self, credentials: Mapping[str, str] | None) -> list[str]:
        old = self._settings
        if credentials is None:
            credentials = await asyncio.to_thread(self._source.read_originals_as_the_service, old.environ)
        read = await asyncio.to_thread(self._source.read, old.environ, credentials)
        self._secrets.add(*read.secret_values())
        importlib.invalidate_caches()  # a custom tool's module may be new
        new = replace(
            read,
            **{name: getattr(old, name) for name in FIXED_AT_START},
            environ=old.environ,
            # A key is no less secret for having left the config.
            own_keys=tuple(dict.fromkeys(read.own_keys + old.own_keys)),
            key_variables=read.key_variables | old.key_variables,
        )
        changes = await self._apply(new)
        if self._removing is None or self._removing.done():
            self._removing = self._tasks.spawn(self._remove_agents_as_they_finish())
        warnings = [
            *_needing_a_restart(old, read),
            *_without_a_listener(new),
            *await self._runtimes.why_rooms_cannot_be_confined(),
            *(problem for agent in self._agents.running.values() for problem in agent.schedule_problems()),
            *self._needing_new_units(new),
            *self._source.missing_at_next_start(old.environ, credentials),
        ]
        log.info("reloaded", changes=changes)
        for warning in warnings:
            log.warning("the reload left something to do", cause=warning)
        return ["Reloaded." if changes or warnings else "Reloaded. Nothing has changed.", *changes, *warnings]

    async def _apply(self, new: Settings) -> list[str]:
        prepared = self._agents.prepare(new.agents)
        await self._agents.check_keys(prepared)
        async with self._webhooks.moving_to(new.webhooks.listen):
            self._agents.check_that_turns_go_on(new.agents, prepared)
            self._runtimes.prepare_for(new)

        changes = []
        if new.webhooks != self._settings.webhooks:
            changes.append(f"The webhooks' listener is {new.webhooks.listen or 'closed'}.")
        if new.log_level != self._settings.log_level:
            configure_logging(new.log_level, self._secrets)
            changes.append(f"The log level is {new.log_level}.")
        self._settings = new
        return changes + await self._agents.switch_to(new.agents, prepared)

    async def _remove_agents_as_they_finish(self) -> None:
        while finishing := [agent for agent in self._agents.running.values() if agent.is_being_removed]:
            has_one_finished = not all(agent.busy_rooms() for agent in finishing)
            await asyncio.sleep(REMOVAL_CHECK_S)  # also the time for a `send --wait` to collect its reply
            if has_one_finished:
                async with self._one_at_a_time:
                    changes = await self._agents.switch_to(self._settings.agents, {})
                    self._agents.release_unused()
                log.info("an agent has finished its turns", changes=changes)

    def _needing_new_units(self, new: Settings) -> Iterator[str]:
        if self._source.is_a_copy and (added := _runtimes_of(new) - self._runtimes_at_start):
            yield f"The service was not started for {added.pop()} rooms. Run `band-opencode install`, then restart."


def _runtimes_of(settings: Settings) -> set[str]:
    return {policy.runs_on for policy in settings.policies}


def _needing_a_restart(old: Settings, new: Settings) -> Iterator[str]:
    for name in FIXED_AT_START:
        if getattr(old, name) != getattr(new, name):
            yield f"The change to {name if name == 'state_dir' else f'[{name}]'} needs a restart."


def _without_a_listener(settings: Settings) -> Iterator[str]:
    if not settings.webhooks.listen and any(agent.webhooks for agent in settings.agents.values()):
        yield "The config has webhooks, but nothing can reach them. Set `listen` under [webhooks]."
