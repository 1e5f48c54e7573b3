"""Watches one prompt: passes on its events as hints and narration, and reads where it stands."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from band_opencode.core.events import Hint, Progressed
from band_opencode.core.model.observations import Activity, Observation, Progress, Retry
from band_opencode.core.model.problems import Problem
from band_opencode.core.output.text import plain
from band_opencode.opencode.client import route
from band_opencode.opencode.protocol import Json, RoomContext
from band_opencode.opencode.server import GAP
from band_opencode.opencode.session import new_prompt_id
from band_opencode.opencode.v1 import failures, history, messages, prompts, transcript
from band_opencode.opencode.v1.activity import finished_step, part_activities, stored_activities
from band_opencode.opencode.v1.asks import SessionTree

_HINTS = {GAP, "permission.asked", "permission.replied", "question.asked", "question.replied", "question.rejected"}


class PromptWatcher1:
    def __init__(self, tree: SessionTree, context: RoomContext, prompt_id: str, message_id: str | None) -> None:
        """`message_id` is the prompt's user message. Over ACP it has another id, which has to be found."""
        self.tree = tree
        self.prompt_id = prompt_id
        self.is_stored = message_id is not None
        self._context = context
        self._project, self._instance, self._server = tree.project, tree.instance, tree.project.server
        self._message_id = self._unread_from = message_id or prompt_id
        self._error: Problem | None = None  # an error that leaves no message behind comes only as an event
        self._progressed_at = time.monotonic()
        self._parent_id = message_id  # the prompt that this run's steps are known to answer
        self._later_step_id: str | None = None  # the newest step that answers a later one
        self._joined: set[str] = set()  # kept, because finished steps are not read again
        self._asking_call_ids: set[str] = set()  # an ask can be judged only once its call is stored
        self._server.watchers[tree.session_id] = self._on_event
        self._project.running[tree.session_id] = context.tools.name

    def close(self) -> None:
        self._server.stop_routing(self.tree.session_id, self._on_event)
        if self.tree.session_id not in self._server.watchers:
            self._project.waiting.discard(self.tree.session_id)
            self._project.running.pop(self.tree.session_id, None)

    def _on_event(self, type: str, properties: Json) -> None:
        is_root = properties.get("sessionID") == self.tree.session_id
        if self._may_be_progress(type, properties):
            self._progressed_at = time.monotonic()
        activities: list[Activity] = []
        is_hint = type in _HINTS
        if type == "message.updated" and is_root and self._is_first_step_for_another_prompt(properties["info"]):
            self._later_step_id, is_hint = properties["info"]["id"], True
        # Ids ascend with time, which tells this prompt's messages from late events of an earlier one.
        if type == "message.part.updated" and (part := properties["part"])["messageID"] > self.prompt_id:
            server_name, directory = self._context.tools.name, self._instance.directory
            activities += part_activities(part, server_name, directory, by_subagent=not is_root)
            is_hint = part.get("callID") in self._asking_call_ids and part["state"]["status"] == "running"
            if is_hint:
                self._asking_call_ids.remove(part["callID"])
        elif type == "message.updated" and properties["info"]["id"] > self.prompt_id:
            activities += filter(None, [finished_step(properties["info"], by_subagent=not is_root)])
        elif type == "permission.asked" and properties.get("tool"):
            self._asking_call_ids.add(properties["tool"]["callID"])
        elif type == "session.status":
            status = properties["status"]["type"]
            is_hint = status == "retry" or (status == "idle" and is_root)
        elif type == "session.error" and is_root:
            self._error, is_hint = self._error or failures.describe(properties.get("error") or {}), True
        if activities and self._later_step_id:  # only the stored messages tell whose work it is
            is_hint = True
        else:
            for activity in activities:
                self._context.notify(Progressed(self.prompt_id, activity))
        if is_hint:
            self._context.notify(Hint())

    def _is_first_step_for_another_prompt(self, info: Json) -> bool:
        if info["role"] != "assistant" or info["parentID"] < self.prompt_id:
            return False
        previous, self._parent_id = self._parent_id, max(self._parent_id or "", info["parentID"])
        return previous not in (None, self._parent_id)

    def _may_be_progress(self, type: str, properties: Json) -> bool:
        """Each retry of a provider opens a step and an empty text, which are no progress."""
        if type == "message.part.updated":
            part = properties["part"]
            return part["type"] in ("tool", "step-finish") or bool(part.get("text"))
        if type == GAP:
            return properties["directory"] in (None, self._instance.directory)
        return type == "message.part.delta" or type in _HINTS

    def _quiet_s(self, observation: Observation, stored: list[Json]) -> float:
        if observation.progress is not Progress.BUSY or self._server.stream.state != "up":
            return 0
        if observation.asks or transcript.is_using_a_tool(stored):
            return 0
        return time.monotonic() - self._progressed_at

    async def observe(self) -> Observation:
        """A turn can wait long on a person. Until its asks change, there is no need to read its session again."""
        waiting, session_id = self._project.waiting, self.tree.session_id
        waiting.discard(session_id)
        if not self.is_stored and (found := await prompts.find(self._instance, session_id, self.prompt_id)):
            self.is_stored, self._message_id, self._unread_from, self._parent_id = True, found, found, found
        observation = await self._read_state()
        if ask_ids := {ask.id for ask in observation.asks}:
            waiting.add(session_id, ask_ids, lambda: self._context.notify(Hint()))
        return replace(observation, is_watched=bool(ask_ids))

    async def _read_state(self) -> Observation:
        observation, stored, is_overtaken = await self._read_with_status()
        if observation.progress is Progress.LOST:
            observation = replace(observation, error=None if is_overtaken else self._error)
        elif observation.progress is Progress.INTERRUPTED:
            observation = replace(observation, was_aborted=await self._was_aborted(stored))
        elif observation.error:
            await self._clean_up_after_failure(is_overtaken)
        if any(message["info"]["id"] == self._later_step_id for message in stored):
            self._later_step_id = None  # that prompt joined this run, or was compaction's

        of_subagents = await messages.of_subagents(self._instance, stored, self.prompt_id)
        activity = stored_activities(stored, self._context.tools.name, self._instance.directory, of_subagents)
        observation = replace(observation, quiet_s=self._quiet_s(observation, stored + of_subagents))
        effective = transcript.effective(stored)
        model = (await self._project.config()).models.get(effective.model or "")
        limit = model.context_limit if model else None
        self._unread_from = transcript.last_finished_step(stored) or self._unread_from
        self._joined |= transcript.answered_prompts(stored) - {self._message_id}
        return replace(
            observation,
            activity=tuple(activity),
            effective=effective,
            context_limit=limit,
            joined_prompt_ids=tuple(sorted(self._joined)),
            next_prompt_id=new_prompt_id() if transcript.has_begun(stored) else None,
        )

    async def _read_with_status(self) -> tuple[Observation, list[Json], bool]:
        """Where the prompt stands, with what `_read_messages` returned."""
        statuses, (stored, is_overtaken) = await asyncio.gather(
            self._instance.get("/session/status"), self._read_messages()
        )
        if self.tree.session_id in statuses and not is_overtaken:
            return await self._while_busy(statuses), stored, is_overtaken
        if transcript.conclude(stored).progress is not Progress.ENDED:  # the messages may be older than the status
            stored, is_overtaken = await self._read_messages()
        return transcript.conclude(stored), stored, is_overtaken

    async def _read_messages(self) -> tuple[list[Json], bool]:
        """This prompt's messages, and whether a later prompt has begun a run of its own."""
        stored = await messages.since(self._instance, self.tree.session_id, self._unread_from)
        ours = transcript.ours(stored)
        return ours, len(ours) < len(stored)

    async def _while_busy(self, statuses: dict[str, Json]) -> Observation:
        retry = None
        for session_id, status in statuses.items():
            # This also lets the server route the events of subagents that began before a restart.
            is_ours = await self._server.root_of(session_id, self._instance.get) == self.tree.session_id
            if is_ours and status["type"] == "retry":
                retry = Retry(status["attempt"], plain(status["message"]), status["next"] / 1000)
        with suppress(Problem):  # the turn can still end well without them
            await self._project.keep_tools(self._context.tools)
        return Observation(Progress.BUSY, asks=await self.tree.pending(), retry=retry)

    async def _was_aborted(self, stored: list[Json]) -> bool:
        """A kill leaves the last step open. A reload closes it just as an abort does, but loads the directory anew."""
        last = transcript.last_step(stored)
        has_other_cause = not last.get("error") and (self._error or last.get("summary"))
        if has_other_cause or not last["time"].get("completed"):
            return False
        loaded_at = (await self._instance.get("/project/current"))["time"]["updated"]
        return bool(loaded_at < last["time"]["created"])

    async def _clean_up_after_failure(self, is_overtaken: bool) -> None:
        if not is_overtaken:  # until the failed run has wound down, a new prompt is lost
            await self._instance.post(route("session", self.tree.session_id, "abort"))
        await history.drop_files(self._instance, self.tree.session_id, self._message_id)
