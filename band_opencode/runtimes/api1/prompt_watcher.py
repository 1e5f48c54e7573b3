"""Watches one prompt: passes on its events as hints and narration, and reads where it stands."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from band_opencode.background.tasks import Tasks
from band_opencode.core.events import Hint, Progressed
from band_opencode.core.model.observations import Activity, Observation, Progress, Retry
from band_opencode.core.model.problems import Problem
from band_opencode.runtimes.api1 import failures, messages, transcript
from band_opencode.runtimes.api1.asks import SessionTree
from band_opencode.runtimes.api1.ending import Ending
from band_opencode.runtimes.api1.stored_copy import StoredCopy
from band_opencode.runtimes.http.client import NotFound, route
from band_opencode.runtimes.http.prompt_ids import new_id
from band_opencode.runtimes.http.wording import plain
from band_opencode.runtimes.protocol import Json, RoomContext

_HINTS = {"gap", "permission.asked", "permission.replied", "question.asked", "question.replied", "question.rejected"}

_Reading = tuple[Observation, list[Json], bool]  # with what `_read_messages` returned


class PromptWatcher:
    def __init__(
        self, tree: SessionTree, tasks: Tasks, context: RoomContext, prompt_id: str, message_id: str | None
    ) -> None:
        """`message_id` is the prompt's user message, where that is not simply `prompt_id`."""
        self.tree = tree
        self.prompt_id = prompt_id
        self.ending = Ending(prompt_id)
        self.stored_copy: StoredCopy | None = None  # only for a prompt that is followed from its sending
        self._tasks = tasks
        self._context = context
        self._instance = tree.instance
        self._project = tree.server.project(tree.instance)
        self._message_id = self._unread_from = message_id or prompt_id
        self._error: Problem | None = None  # an error that leaves no message behind comes only as an event
        self._progressed_at = time.monotonic()
        self._parent_id = message_id  # the prompt that this run's steps are known to answer
        self._later_step_id: str | None = None  # the newest step that answers a later one
        self._joined: set[str] = set()  # kept, because finished steps are not read again
        tree.server.watchers[tree.session_id] = self._on_event
        self._project.running[tree.session_id] = context.tools.name

    def close(self) -> None:
        if self.tree.server.watchers.get(self.tree.session_id) == self._on_event:
            del self.tree.server.watchers[self.tree.session_id]
        self.tree.server.waiting.discard(self._instance, self.tree.session_id)
        self._project.running.pop(self.tree.session_id, None)

    def _on_event(self, type: str, properties: Json) -> None:
        is_root = properties.get("sessionID") == self.tree.session_id
        if type == "sync":
            if is_root and self.stored_copy:
                self.stored_copy.note(properties)
            return
        if self._may_be_progress(type, properties):
            self._progressed_at = time.monotonic()
        activities: list[Activity] = []
        is_hint, ending_step_id = type in _HINTS, self.ending.step_id
        if is_root or type == "gap":
            self.ending.note(type, properties)
        if type == "message.updated" and is_root and self._is_first_step_for_another_prompt(properties["info"]):
            self._later_step_id, is_hint = properties["info"]["id"], True
        # Ids ascend with time, which tells this prompt's messages from late events of an earlier one.
        if type == "message.part.updated" and (part := properties["part"])["messageID"] > self.prompt_id:
            server_name, directory = self._context.tools.name, self._instance.directory
            activities += transcript.part_activities(part, server_name, directory, by_subagent=not is_root)
            is_hint = part.get("tool") == "task" and part["state"]["status"] == "running"
        elif type == "message.updated" and properties["info"]["id"] > self.prompt_id:
            if properties["info"]["id"] == self.ending.step_id:  # the reading that follows will count this step
                is_hint |= self.ending.step_id != ending_step_id  # OpenCode reports a finished step twice
            else:
                activities += filter(None, [transcript.step(properties["info"], by_subagent=not is_root)])
        elif type == "session.status":
            status, is_being_read = properties["status"]["type"], self.ending.step_id is not None
            is_hint = status == "retry" or (status == "idle" and is_root and not is_being_read)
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
        if type == "gap":
            return properties["directory"] in (None, self._instance.directory)
        return type == "message.part.delta" or type in _HINTS

    def _quiet_s(self, observation: Observation, stored: list[Json]) -> float:
        if observation.progress is not Progress.BUSY or self.tree.server.stream.state != "up":
            return 0
        if observation.asks or transcript.is_using_a_tool(stored):
            return 0
        return time.monotonic() - self._progressed_at

    async def observe(self) -> Observation:
        """A turn can wait long on a person. Until its asks change, there is no need to read its session again."""
        waiting, session_id = self.tree.server.waiting, self.tree.session_id
        waiting.discard(self._instance, session_id)
        observation = await self._read_state()
        if ask_ids := {ask.id for ask in observation.asks}:
            waiting.add(self._instance, session_id, ask_ids, lambda: self._context.notify(Hint()), self._tasks)
        return replace(observation, is_watched=bool(ask_ids))

    async def _read_state(self) -> Observation:
        observation, stored, is_overtaken = await self._read_as_it_ends() or await self._read_with_status()
        if observation.progress is Progress.LOST:
            observation = replace(observation, error=None if is_overtaken else self._error)
        elif observation.error:
            await self._clean_up_after_failure(is_overtaken)
        if any(message["info"]["id"] == self._later_step_id for message in stored):
            self._later_step_id = None  # that prompt joined this run, or was compaction's

        of_subagents = await messages.of_subagents(self._instance, stored, self.prompt_id)
        activity = transcript.activity(stored, self._context.tools.name, self._instance.directory, of_subagents)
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
            next_prompt_id=new_id() if transcript.has_begun(stored) else None,
        )

    async def _read_as_it_ends(self) -> _Reading | None:
        """Read the last step while OpenCode winds down. It counts only if idle, and nothing else, follows."""
        if (step_id := self.ending.step_id) is None:
            return None
        copied = self.stored_copy.between(self._unread_from, step_id) if self.stored_copy else []
        stored, is_overtaken = (copied, False) if copied else await self._read_messages()
        observation = transcript.conclude(stored)
        has_ended = observation.progress is Progress.ENDED and stored[-1]["info"]["id"] == step_id and not is_overtaken
        if has_ended and await self.ending.comes_after(step_id):
            return observation, stored, False
        self.ending.step_id = None
        return None

    async def _read_with_status(self) -> _Reading:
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
            is_ours = await self.tree.server.root_of(self._instance, session_id) == self.tree.session_id
            if is_ours and status["type"] == "retry":
                retry = Retry(status["attempt"], plain(status["message"]), status["next"] / 1000)
        with suppress(Problem):  # the turn can still end well without them
            await self._project.keep_tools(self._context.tools)
        return Observation(Progress.BUSY, asks=await self.tree.pending(), retry=retry)

    async def _clean_up_after_failure(self, is_overtaken: bool) -> None:
        if not is_overtaken:  # until the failed run has wound down, a new prompt is lost
            await self._instance.post(route("session", self.tree.session_id, "abort"))
        await drop_files(self.tree, self._message_id)


async def drop_files(tree: SessionTree, message_id: str) -> None:
    """If a provider rejected a prompt's file, it would reject every later turn too."""
    path = route("session", tree.session_id, "message", message_id)
    with suppress(NotFound):
        for part in (await messages.one(tree.instance, tree.session_id, message_id))["parts"]:
            if part["type"] == "file":
                await tree.instance.call("DELETE", path + route("part", part["id"]))
