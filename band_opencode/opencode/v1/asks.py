"""A session's pending permissions and questions, its subagents' included, and answering them."""

import asyncio
import json
import re
from contextlib import suppress
from dataclasses import dataclass

import structlog

from band_opencode.core import secret_files
from band_opencode.core.asks.types import (
    Answer,
    Ask,
    AutoRule,
    Option,
    Permission,
    PermissionAnswer,
    Query,
    Question,
    Topic,
)
from band_opencode.core.model.problems import Problem
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.v1 import messages, permissions
from band_opencode.opencode.v1.api import Instance
from band_opencode.opencode.v1.marked_lines import unmarked, unmarked_ask
from band_opencode.opencode.v1.project import Project1
from band_opencode.opencode.wording import bare_patch, note_with_an_approval

log = structlog.get_logger()

_TOPICS: dict[str, Topic] = {
    "bash": "command",
    "edit": "edit",
    "read": "read",
    "external_directory": "outside",
    "task": "unchecked_subagent",
    "doom_loop": "repetition",
}
_FILE_REFERENCE = re.compile(r"(?<![A-Za-z0-9_`])@[^\s`,]")  # OpenCode inlines that file, whatever the rules say


async def send_answer(instance: Instance, answer: Answer) -> None:
    with suppress(NotFound):
        if isinstance(answer, PermissionAnswer):
            if answer.feedback and answer.decision != "reject":
                await _leave_note(instance, answer)
            feedback = {"message": answer.feedback} if answer.feedback else {}
            await instance.post(route("permission", answer.ask_id, "reply"), {"reply": answer.decision, **feedback})
        else:
            await instance.post(route("question", answer.ask_id, "reply"), {"answers": answer.answers})


async def _leave_note(instance: Instance, answer: PermissionAnswer) -> None:
    """OpenCode drops an approval's message. It reads the prompt again at each step, so the note goes there."""
    with suppress(Problem):  # the approval matters more
        for ask in await instance.get("/permission"):
            if ask["id"] != answer.ask_id:
                continue
            if (newest := await messages.newest(instance, ask["sessionID"])) is None:
                return
            prompt_id, part_id = newest.get("parentID") or newest["id"], "prt_" + ask["id"].partition("_")[2]
            text = note_with_an_approval(answer.feedback)
            part = {"id": part_id, "sessionID": ask["sessionID"], "messageID": prompt_id, "type": "text", "text": text}
            await instance.call(
                "PATCH", route("session", ask["sessionID"], "message", prompt_id, "part", part_id), part
            )


@dataclass(frozen=True, slots=True)
class SessionTree:
    """A room's session and its subagents, at any depth."""

    project: Project1
    session_id: str
    tool_server: str
    must_ask: bool

    @property
    def instance(self) -> Instance:
        return self.project.instance

    async def pending(self) -> tuple[Ask, ...]:
        asks = [_question(ask) if "questions" in ask else await self._permission(ask) for ask in await self._listed()]
        return tuple(ask for ask in asks if ask)

    async def reject_leftovers(self) -> None:
        """An abort leaves asks listed, and rejecting one later would also reject the next turn's."""
        for ask in await self._listed():
            if "questions" in ask:
                with suppress(NotFound):
                    await self.instance.post(route("question", ask["id"], "reject"))
            else:
                await send_answer(self.instance, PermissionAnswer(ask["id"], "reject"))

    async def _listed(self) -> list[Json]:
        listed = await asyncio.gather(self.instance.get("/permission"), self.instance.get("/question"))
        ours = [ask for asks in listed for ask in asks if await self._includes(ask["sessionID"])]
        return sorted(ours, key=lambda ask: ask["id"].partition("_")[2])  # ids ascend with time

    async def _includes(self, session_id: str) -> bool:
        return await self.project.server.root_of(session_id, self.instance.get) == self.session_id

    async def _permission(self, ask: Json) -> Permission | None:
        ask = unmarked_ask(ask)
        name, metadata = ask["permission"], ask.get("metadata") or {}
        arguments, agent = await self._tool_call_of(ask)
        if arguments is None:
            return None  # not stored yet, so it cannot be judged; the event that stores it brings another observation
        auto_rule: AutoRule | None = "own_tool" if name.startswith(self.tool_server + "_") else None
        detail, workdir = metadata.get("command") or metadata.get("diff") or "", ""
        if name == "task":
            auto_rule, detail = await self._task_auto_rule(arguments, agent), arguments.get("prompt", "")
        elif name == "bash":
            workdir = str(arguments.get("workdir") or "")
        elif not detail and not auto_rule and (shown := metadata.get("input") or arguments):
            detail = json.dumps(unmarked(shown), ensure_ascii=False, indent=1)
        if name == "edit":
            detail, _ = secret_files.screened_patch(bare_patch(str(detail)))
        by_subagent = ask["sessionID"] != self.session_id
        patterns, always = tuple(ask["patterns"]), tuple(ask["always"])
        return Permission(
            ask["id"], name, patterns, always, str(detail), by_subagent, auto_rule, workdir, _TOPICS.get(name, "other")
        )

    async def _tool_call_of(self, ask: Json) -> tuple[Json | None, str]:
        """The arguments of the tool call that raised an ask, and the agent that made it."""
        if not (tool := ask.get("tool")):
            return {}, ""
        for wait_s in (0, 0.02, 0.2):  # the ask can come just before the arguments are stored
            await asyncio.sleep(wait_s)
            message = await messages.one(self.instance, ask["sessionID"], tool["messageID"])
            for part in message["parts"]:
                if part.get("callID") == tool["callID"] and part["state"]["status"] != "pending":
                    return part["state"]["input"], message["info"]["agent"]
        return None, ""

    async def _task_auto_rule(self, arguments: Json, agent: str) -> AutoRule | None:
        if (target := arguments.get("task_id")) and not await self._is_subagent(str(target)):
            return "foreign_session"
        if _FILE_REFERENCE.search(str(arguments.get("prompt"))):
            return "file_reference"
        if self.must_ask and not await self._do_subagents_ask():
            log.warning("refused a subagent, which would not ask: OpenCode lacks our plugin, or has an older copy")
            return "freer_subagent"
        config, subagent = await self.project.config(), str(arguments.get("subagent_type"))
        if subagent not in config.agents or agent not in config.agents:
            return None
        configured_action = permissions.names_subagent(config.rules(agent), subagent)
        if configured_action is None and permissions.lifts_a_ban(config.rules(agent), config.rules(subagent)):
            return "freer_subagent"
        return None if configured_action == "ask" else "allowed_subagent"

    async def _do_subagents_ask(self) -> bool:
        """Our plugin sees to that, in a session whose rules tell it to."""
        rules = (await self.instance.get(route("session", self.session_id))).get("permission", ())
        return permissions.HAS_SUBAGENT_RULES in rules and await self.project.has_plugin()

    async def _is_subagent(self, session_id: str) -> bool:
        try:
            return session_id != self.session_id and session_id.startswith("ses") and await self._includes(session_id)
        except Problem as problem:
            if problem.code is None:
                raise
            return False  # OpenCode refused the id


def _question(ask: Json) -> Question:
    queries = (
        Query(
            query["question"],
            tuple(Option(option["label"], option.get("description", "")) for option in query.get("options", ())),
            bool(query.get("multiple")),
        )
        for query in ask["questions"]
    )
    return Question(ask["id"], tuple(queries))
