"""Each room's task board and its goal."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field
from starlette.responses import Response

from band_opencode.standins.band.records import Entry, Json, invalid, new_id, not_found, now
from band_opencode.standins.band.rest import Body, Call, Routes, cursor_page, ok

MAX_INCLUDED_HISTORY = 100

Subject = Annotated[str, Field(pattern=r"\S")]

# Band does not say how assignees' statuses add up; here the first of these that anyone reports wins.
_STATUS_PRECEDENCE = ("blocked", "failed", "in_progress", "in_review", "pending", "completed")
_LIFECYCLE_EVENTS = {
    ("active", "cancelled"): "cancelled",
    ("active", "archived"): "archived",
    ("archived", "active"): "unarchived",
}


class NewTask(Body):
    subject: Subject
    detail: str | None = None
    supersedes_id: str | None = None


class Update(Body):
    status: Literal["pending", "in_progress", "blocked", "in_review", "failed", "completed"] | None = None
    active_form: str | None = None
    linked_native_id: str | None = None
    comment: str | None = None
    subject: Subject | None = None
    detail: str | None = None
    state: Literal["cancelled", "archived", "active"] | None = None


class Goal(Body):
    goal_title: str | None = None
    goal_summary: str | None = None


@dataclass
class Audited(Entry):
    """A task or a goal, with the trail of its changes."""

    history: list[Entry] = field(default_factory=list)

    def record(self, call: Call, event: str, payload: Json) -> None:
        at = self.fields["updated_at"] = now()
        change = {"event": event, "actor": call.agent.to_json(), "at": at, "payload": payload}
        self.history.append(Entry(len(self.history), change))

    def edit(self, call: Call, event: str, changes: Json) -> None:
        self.record(call, event, {key: {"from": self.fields.get(key), "to": value} for key, value in changes.items()})
        self.fields |= changes

    def show(self, call: Call) -> Response:
        if not call.choice("include", "history"):
            return ok(self.fields)
        recent = [entry.fields for entry in self.history[-MAX_INCLUDED_HISTORY:]]
        return ok(self.fields | {"history": recent, "history_truncated": len(recent) < len(self.history)})


@dataclass
class Board:
    goal: Audited = field(default_factory=lambda: Audited(0, {"goal_title": None, "goal_summary": None}))
    tasks: list[Audited] = field(default_factory=list)

    def find(self, id_or_number: str) -> Audited:
        for task in self.tasks:
            if id_or_number in (task.fields["id"], str(task.fields["number"])):
                return task
        raise not_found("Task")


class Boards:
    def __init__(self) -> None:
        self._by_room: defaultdict[str, Board] = defaultdict(Board)
        self.routes: Routes = [
            ("GET", "/chats/{room}/tasks", self._list),
            ("POST", "/chats/{room}/tasks", self._create),
            ("GET", "/chats/{room}/tasks/{id}", lambda call: self._board(call).find(call.id).show(call)),
            ("POST", "/chats/{room}/tasks/{id}", self._update),
            ("GET", "/chats/{room}/tasks/{id}/history", self._history),
            ("GET", "/chats/{room}/board", lambda call: self._board(call).goal.show(call)),
            ("PUT", "/chats/{room}/board", self._set_goal),
        ]

    def _board(self, call: Call) -> Board:
        if not call.agent.tasks:
            raise not_found("Route")
        board = self._by_room[call.room.id]
        board.goal.fields["chat_room_id"] = call.room.id
        return board

    def _list(self, call: Call) -> Response:
        state = call.choice("state", "active", "cancelled", "superseded", "archived", "all") or "active"
        tasks = self._board(call).tasks
        return cursor_page(call, tasks, default_limit=50, keep=lambda task: state in ("all", task.fields["state"]))

    def _history(self, call: Call) -> Response:
        return cursor_page(call, self._board(call).find(call.id).history, default_limit=50)

    def _create(self, call: Call) -> Response:
        board, draft, task_id = self._board(call), call.body(NewTask), new_id()
        if draft.supersedes_id:
            replaced = board.find(draft.supersedes_id)
            if replaced.fields["state"] != "active":
                raise invalid("/supersedes_id", "must name an active task")
            replaced.edit(call, "superseded", {"state": "superseded", "superseded_by_id": task_id})
        number = len(board.tasks) + 1
        fields = {
            "id": task_id,
            "number": number,
            "chat_room_id": call.room.id,
            "subject": draft.subject,
            "detail": draft.detail or "",
            "state": "active",
            "overall_status": "pending",
            "assignments": [],
            "created_by": call.agent.to_json(),
            "inserted_at": now(),
        }
        task = Audited(number, fields)
        task.record(call, "created", {"subject": draft.subject})
        board.tasks.append(task)
        return ok(task.fields, 201)

    def _update(self, call: Call) -> Response:
        task, update = self._board(call).find(call.id), call.body(Update)
        changes = update.model_dump(exclude_none=True)
        if not changes:
            raise invalid("/", "at least one field is required")
        before = task.fields["state"]
        after = changes.pop("state", before)
        if before != after and (before, after) not in _LIFECYCLE_EVENTS:
            raise invalid("/state", f"a {before} task cannot become {after}")
        if changes and "active" not in (before, after):
            raise invalid("/state", "the task is not active")
        text: Json = {key: changes.pop(key) for key in ("subject", "detail") if key in changes}
        if text:
            task.edit(call, "edited", text)
        if comment := changes.pop("comment", None):
            task.record(call, "commented", {"comment": comment})
        if changes:
            _report_progress(call, task, changes)
        if before != after:
            task.edit(call, _LIFECYCLE_EVENTS[before, after], {"state": after})
        return ok(task.fields)

    def _set_goal(self, call: Call) -> Response:
        goal, changes = self._board(call).goal, call.body(Goal).model_dump(exclude_none=True)
        if not changes:
            raise invalid("/", "goal_title or goal_summary is required")
        goal.edit(call, "goal_edited" if goal.history else "goal_set", changes)
        goal.fields.setdefault("created_by", call.agent.to_json())
        goal.fields["updated_by"] = call.agent.to_json()
        return ok(goal.fields)


def _report_progress(call: Call, task: Audited, progress: Json) -> None:
    assignments: list[Json] = task.fields["assignments"]
    own = next((entry for entry in assignments if entry["assignee"]["id"] == call.agent.id), None)
    if own is None:
        own = {"assignee": call.agent.to_json(), "status": "pending", "active_form": "", "linked_native_id": ""}
        assignments.append(own)
    if "status" in progress:
        task.record(call, "status_changed", {"from": own["status"], "to": progress["status"]})
    own.update(progress, updated_at=now())
    task.fields["overall_status"] = min((entry["status"] for entry in assignments), key=_STATUS_PRECEDENCE.index)
