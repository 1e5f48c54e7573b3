"""Watches one prompt: passes on its events as hints and narration, and reads where it stands."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from band_opencode.core.events import Hint, Progressed
from band_opencode.core.model.observations import Observation, Progress
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import route
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.server import GAP
from band_opencode.opencode.session import new_prompt_id
from band_opencode.opencode.v2 import failures, messages, transcript
from band_opencode.opencode.v2.activity import ActivityReader
from band_opencode.opencode.v2.asks import SessionTree

_ASKS = {"permission.asked", "permission.replied", "form.created", "form.replied", "form.cancelled"}
_ENDS = {"session.execution.succeeded", "session.execution.failed", "session.execution.interrupted"}
_PROGRESS = {GAP, "session.tool.called", "session.tool.success", "session.tool.failed", "session.step.ended", *_ASKS}


class PromptWatcher2:
    def __init__(self, tree: SessionTree, context: RoomContext, reader: ActivityReader, prompt_id: str) -> None:
        self.tree = tree
        self.prompt_id = prompt_id
        self._context = context
        self._reader = reader
        self._server, self._api = tree.server, tree.api
        self._unread_from = prompt_id
        self._joined: set[str] = set()  # kept, because finished steps are not read again
        self._error: Problem | None = None  # one that came before the prompt was stored
        self._later_input_id: str | None = None  # until it is known to have joined, steps may be another run's
        self._progressed_at = time.monotonic()
        tree.server.watchers[tree.session_id] = self._on_event
        tree.project.running[tree.session_id] = context.tools.name

    def close(self) -> None:
        self._server.stop_routing(self.tree.session_id, self._on_event)
        if self.tree.session_id not in self._server.watchers:
            self.tree.project.running.pop(self.tree.session_id, None)

    def _on_event(self, type: str, data: Json) -> None:
        if type in _PROGRESS or type.endswith(".delta"):
            self._progressed_at = time.monotonic()
        is_root = data.get("sessionID") == self.tree.session_id
        is_hint = type in (GAP, "session.retry.scheduled") or type in _ASKS or (is_root and type in _ENDS)
        if is_root and type == "session.execution.failed":
            self._error = failures.describe(data["error"])
        elif is_root and type == "session.inbox.delivered":
            is_hint = data["inboxID"] != self.prompt_id
            self._later_input_id = data["inboxID"] if is_hint else None
        # Ids ascend with time, which tells this prompt's steps from late events of an earlier one.
        elif data.get("assistantMessageID", "") >= self.prompt_id:
            for activity in self._reader.live(type, data, by_subagent=not is_root):
                if self._later_input_id:
                    is_hint = True
                else:
                    self._context.notify(Progressed(self.prompt_id, activity))
        if is_hint:
            self._context.notify(Hint())

    async def observe(self) -> Observation:
        busy, (run, is_over) = await asyncio.gather(self._api.get("/session/active"), self._read_run())
        is_busy = self.tree.session_id in busy
        if not (is_over or (is_busy and run)):  # the messages may be older than the list
            if is_busy and await self._is_in_the_inbox():
                return Observation(Progress.BUSY, asks=await self.tree.pending(), quiet_s=self._quiet_s())
            run, is_over = await self._read_run()
        if not run:
            return Observation(Progress.LOST, error=self._error)

        of_subagents = await messages.of_subagents(self._api, run, self.prompt_id)
        observation = (
            await self._while_busy(run + of_subagents) if is_busy and not is_over else transcript.conclude(run)
        )
        for child_id in transcript.subagent_sessions(run):  # to route the events of one that began before a restart
            self._server.note_parent(child_id, self.tree.session_id)
        if any(message["id"] == self._later_input_id for message in run):
            self._later_input_id = None
        self._unread_from = transcript.last_finished_step(run) or self._unread_from
        self._joined |= {message["id"] for message in run if message["type"] == "user"} - {self.prompt_id}

        theirs = {message["id"] for message in of_subagents}
        in_order = sorted(run + of_subagents, key=lambda message: message["id"])
        effective = transcript.effective(run)
        model = (await self.tree.project.config()).models.get(effective.model or "")
        return replace(
            observation,
            activity=tuple(done for m in in_order for done in self._reader.stored(m, by_subagent=m["id"] in theirs)),
            effective=effective,
            context_limit=model.context_limit if model else None,
            joined_prompt_ids=tuple(sorted(self._joined)),
            next_prompt_id=new_prompt_id(),
        )

    async def _read_run(self) -> tuple[list[Json], bool]:
        """This prompt's messages, and whether they show that its run is over."""
        run, *later = transcript.runs(await messages.since(self._api, self.tree.session_id, self._unread_from))
        return run, bool(later) or transcript.has_gone_idle(run)

    async def _is_in_the_inbox(self) -> bool:
        waiting = await self._api.get(route("session", self.tree.session_id, "inbox"))
        return any(item["id"] == self.prompt_id for item in waiting)

    async def _while_busy(self, stored: list[Json]) -> Observation:
        with suppress(Problem):  # the turn can still end well without them
            await self.tree.project.keep_tools(self._context.tools)
        asks = await self.tree.pending()
        quiet_s = 0 if asks or transcript.is_using_a_tool(stored) else self._quiet_s()
        return Observation(Progress.BUSY, asks=asks, retry=transcript.retry(stored), quiet_s=quiet_s)

    def _quiet_s(self) -> float:
        return time.monotonic() - self._progressed_at if self._server.stream.state == "up" else 0
