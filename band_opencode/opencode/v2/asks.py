"""A session's pending permissions and questions, its subagents' included, and answering them."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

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
    QuestionAnswer,
    Topic,
)
from band_opencode.core.model.problems import Problem, SessionGone, Unreachable
from band_opencode.opencode.client import NotFound, route
from band_opencode.opencode.permissions import action_for
from band_opencode.opencode.process.plugin import MARK_ALWAYS, MARK_PATTERN
from band_opencode.opencode.protocol import Json
from band_opencode.opencode.server import Server
from band_opencode.opencode.v2 import messages, transcript
from band_opencode.opencode.v2.api import Api
from band_opencode.opencode.v2.project import Project2
from band_opencode.opencode.wording import bare_patch, note_with_an_approval

_TOPICS: dict[str, Topic] = {"shell": "command", "edit": "edit", "read": "read", "external_directory": "outside"}
_YES_OR_NO = (Option("yes"), Option("no"))


@dataclass(frozen=True, slots=True)
class SessionTree:
    """A room's session and its subagents, at any depth."""

    server: Server
    project: Project2
    session_id: str
    tool_server: str

    @property
    def api(self) -> Api:
        return self.project.location.api

    async def pending(self) -> tuple[Ask, ...]:
        asks = [_question(ask) if "fields" in ask else await self._permission(ask) for ask in await self._listed()]
        return tuple(ask for ask in asks if ask)

    async def answer(self, answer: Answer) -> None:
        if not (ask := next((ask for ask in await self._listed() if ask["id"] == answer.ask_id), None)):
            return
        with suppress(NotFound):
            if isinstance(answer, PermissionAnswer):
                await self._decide(ask, answer)
            else:
                await self._fill_in(ask, answer)

    async def _decide(self, ask: Json, answer: PermissionAnswer) -> None:
        path = route("session", ask["sessionID"])
        if answer.decision == "reject":
            reply = {"decision": "reject"} | ({"message": answer.feedback} if answer.feedback else {})
        else:
            reply = {"decision": "once"}  # OpenCode would save an `always` for the whole project, for good
            if ask["action"] == "subagent":
                await self._renew_rules_if_resumed(ask)
            if answer.feedback:  # it drops an approval's message
                note = {"id": "msg_" + ask["id"].partition("_")[2], "resume": False, "metadata": transcript.OURS}
                text = note_with_an_approval(answer.feedback)
                with suppress(Problem):  # the approval matters more
                    await self.api.post(f"{path}/synthetic", note | {"text": text})
        await self.api.post(path + route("permission", ask["id"], "reply"), reply)

    async def _renew_rules_if_resumed(self, ask: Json) -> None:
        """A subagent keeps the rules that it began with, though the room's mode or config may have changed since."""
        arguments, _ = await self._tool_call_of(ask)
        subagent_id = str((arguments or {}).get("sessionID"))
        with suppress(SessionGone):  # OpenCode refuses the call, as it does for a session that is not a subagent
            if subagent_id != self.session_id and await self._includes(subagent_id):
                rules = (await self.api.get(route("session", self.session_id)))["permissions"]
                await self.api.send("PATCH", route("session", subagent_id), {"permissions": rules})

    async def _fill_in(self, form: Json, answer: QuestionAnswer) -> None:
        path = route("session", form["sessionID"], "form", form["id"])
        values = {
            field["key"]: _value(field, words) for field, words in zip(_fields(form), answer.answers, strict=True)
        }
        try:
            await self.api.post(f"{path}/reply", {"answer": values})
        except (Unreachable, NotFound):
            raise
        except Problem:  # an MCP server's form may take only certain answers
            await self.api.send("DELETE", path, message=json.dumps(values, ensure_ascii=False)[:2000])

    async def _listed(self) -> list[Json]:
        get = self.project.location.get
        listed = await asyncio.gather(get("/permission/request"), get("/form"))
        ours = [ask for asks in listed for ask in asks if await self._includes(ask["sessionID"])]
        return sorted(ours, key=lambda ask: ask["id"].partition("_")[2])  # ids ascend with time

    async def _includes(self, session_id: str) -> bool:
        return session_id.startswith("ses") and await self.server.root_of(session_id, self.api.get) == self.session_id

    async def _permission(self, ask: Json) -> Permission | None:
        name, by_subagent = ask["action"], ask["sessionID"] != self.session_id
        patterns, always = tuple(ask["resources"]), tuple(ask.get("save", ()))
        if MARK_PATTERN in patterns:  # our plugin's, which nobody is shown
            patterns = tuple(pattern for pattern in patterns if pattern != MARK_PATTERN)
            always = tuple(pattern for pattern in always if pattern != MARK_ALWAYS)
        arguments, agent = await self._tool_call_of(ask)
        if arguments is None:
            return None  # not stored yet, so it cannot be judged; a later observation has it
        detail, workdir = json.dumps(arguments, ensure_ascii=False, indent=1) if arguments else "", ""
        if name == "shell":
            detail, workdir = str(arguments.get("command", "")), str(arguments.get("workdir") or "")
        elif name == "edit" and (files := ask.get("metadata", {}).get("files")):
            detail, _ = secret_files.screened_patch("".join(bare_patch(file["patch"]) for file in files))
        auto_rule = await self._auto_rule(ask, arguments, agent)
        topic = _TOPICS.get(name, "other")
        return Permission(ask["id"], name, patterns, always, detail, by_subagent, auto_rule, workdir, topic=topic)

    async def _auto_rule(self, ask: Json, arguments: Json, agent: str) -> AutoRule | None:
        name, config = ask["action"], await self.project.config()
        if name.startswith(self.tool_server + "_"):
            return "own_tool"
        if agent not in config.agents:
            return None
        # The session's rules come after the agent's, so they turn its own answers into asks.
        own_actions = {action_for(name, resource, config.rules(agent)) for resource in ask["resources"]}
        if "deny" in own_actions and ask["sessionID"] != self.session_id:
            return "denied_to_subagent"
        if name == "subagent" and arguments.get("background") not in (None, False):
            return "background_subagent"
        return "allowed_subagent" if name == "subagent" and own_actions == {"allow"} else None

    async def _tool_call_of(self, ask: Json) -> tuple[Json | None, str]:
        """The arguments of the tool call that raised an ask, and the agent that made it."""
        if not (source := ask.get("source")):
            return {}, ""
        for wait_s in (0, 0.02, 0.2):  # the ask can come just before the arguments are stored
            await asyncio.sleep(wait_s)
            if step := await messages.one(self.api, ask["sessionID"], source["messageID"]):
                inputs = [call["state"]["input"] for call in transcript.tool_calls(step) if call["id"] == source["id"]]
                if not inputs:  # made by code in `execute`, which is stored as one call
                    return {}, step["agent"]
                if isinstance(inputs[0], dict):
                    return inputs[0], step["agent"]
        return None, ""


def _fields(form: Json) -> list[Json]:
    return [field for field in form["fields"] if not field.get("hidden")]


def _question(form: Json) -> Question:
    return Question(form["id"], tuple(map(_query, _fields(form))))


def _query(field: Json) -> Query:
    text = field.get("description") or field.get("title") or field["key"]
    options = tuple(Option(option["label"], option.get("description", "")) for option in field.get("options", ()))
    return Query(text, _YES_OR_NO if field["type"] == "boolean" else options, field["type"] == "multiselect")


def _value(field: Json, words: tuple[str, ...]) -> object:
    by_label = {option["label"]: option["value"] for option in field.get("options", ())}
    values = [by_label.get(word, word) for word in words]
    if field["type"] == "multiselect":
        return values
    text = ", ".join(values)
    if field["type"] == "boolean":
        return {"yes": True, "no": False}.get(text, text)
    with suppress(ValueError):
        return float(text) if field["type"] in ("number", "integer") else text
    return text
