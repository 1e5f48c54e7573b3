"""Agents' memories. No agent here belongs to an organization, so each sees only its own."""

from collections import defaultdict
from typing import Literal, get_args

from pydantic import Field
from starlette.responses import Response

from band_opencode.standins.band.records import Entry, Refusal, invalid, new_id, not_found, now
from band_opencode.standins.band.rest import Body, Call, Routes, cursor_page, ok

System = Literal["sensory", "working", "long_term"]
SensoryType = Literal["iconic", "echoic", "haptic"]
Type = Literal[SensoryType, "episodic", "semantic", "procedural"]
Segment = Literal["user", "agent", "tool", "guideline"]
Scope = Literal["agent", "subject", "organization"]


class Labels(Body):
    tags: list[str] | None = None
    references: list[str] | None = None


class Draft(Body):
    content: str = Field(pattern=r"\S")
    system: System
    type: Type
    segment: Segment
    thought: str
    scope: Scope | None = None
    subject_id: str | None = None
    metadata: Labels | None = None


class NewMemory(Body):
    memory: Draft


class Memories:
    def __init__(self) -> None:
        self._by_agent: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self.routes: Routes = [
            ("GET", "/memories", self._list),
            ("POST", "/memories", self._store),
            ("GET", "/memories/{id}", lambda call: ok(self._find(call).fields)),
            ("POST", "/memories/{id}/supersede", lambda call: self._retire(call, "superseded")),
            ("POST", "/memories/{id}/archive", lambda call: self._retire(call, "archived")),
        ]

    def _list(self, call: Call) -> Response:
        memories = list(self._own(call).values())
        if call.choice("memory_scope", "me", "org") == "org":
            raise invalid("/memory_scope", "the agent belongs to no organization")
        wanted = {
            "status": call.choice("status", "active", "superseded", "archived", "all") or "active",
            "scope": call.choice("scope", "all", *get_args(Scope)),
            "system": call.choice("system", *get_args(System)),
            "type": call.choice("type", *get_args(Type)),
            "segment": call.choice("segment", *get_args(Segment)),
            "subject_id": call.query("subject_id"),
        }
        words = (call.query("content_query") or "").casefold().split()

        def matches(memory: Entry) -> bool:
            fits = all(value in (None, "all", memory.fields.get(key)) for key, value in wanted.items())
            return fits and all(word in memory.fields["content"].casefold() for word in words)

        return cursor_page(call, memories, default_limit=20, keep=matches, max_page_size=50)

    def _store(self, call: Call) -> Response:
        own, draft = self._own(call), call.body(NewMemory).memory
        draft.scope = draft.scope or ("subject" if draft.subject_id else "agent")
        if (draft.system == "sensory") != (draft.type in get_args(SensoryType)):
            raise invalid("/memory/type", f"is not a type of {draft.system} memory")
        if draft.scope == "subject" and not draft.subject_id:
            raise invalid("/memory/subject_id", "is required for the subject scope")
        if draft.scope == "organization":
            raise invalid("/memory/scope", "the agent belongs to no organization")
        stored = {"id": new_id(), "status": "active", "source_agent_id": call.agent.id, "inserted_at": now()}
        memory = own[stored["id"]] = Entry(len(own), draft.model_dump(exclude_none=True) | stored)
        return ok(memory.fields, 201)

    def _retire(self, call: Call, status: str) -> Response:
        memory = self._find(call)
        memory.fields["status"] = status
        return ok(memory.fields)

    def _find(self, call: Call) -> Entry:
        if memory := self._own(call).get(call.id):
            return memory
        raise not_found("Memory")

    def _own(self, call: Call) -> dict[str, Entry]:
        if not call.agent.memory:
            raise Refusal(403, "plan_required", "This plan does not include memories")
        return self._by_agent[call.agent.id]
