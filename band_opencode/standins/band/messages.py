"""Routes for posting, reading and settling messages, and for the working indicator."""

from operator import attrgetter
from typing import Literal

from pydantic import Field
from starlette.responses import Response

from band_opencode.standins.band.content import not_in_room
from band_opencode.standins.band.records import Json, Member, Refusal, Room, Row, invalid, not_found
from band_opencode.standins.band.rest import Body, Call, Routes, cursor_page, ok

_STATUS_FILTERS = {
    "pending": ("delivered", "failed"),
    "processing": ("processing",),
    "failed": ("failed",),
    "processed": ("processed",),
    "all": ("delivered", "processing", "failed", "processed"),
}
_position = attrgetter("position")


class Mention(Body):
    id: str | None = None
    handle: str | None = None
    name: str | None = None
    kind: Literal["mention", "reference"] = "mention"


class Message(Body):
    content: str
    mentions: list[Mention]
    attachment_ids: list[str] | None = None


class NewMessage(Body):
    message: Message


class Event(Body):
    content: str
    message_type: str
    metadata: Json | None = None


class NewEvent(Body):
    event: Event


class Failure(Body):
    error: str = Field(pattern=r"\S")


class Activity(Body):
    kind: Literal["reasoning", "tool_call", "memory", "permission"]
    name: str | None = None


class Report(Body):
    working: bool
    activity: Activity | None = None


def post_message(call: Call) -> Response:
    room = _room_to_post_in(call)
    message = call.body(NewMessage).message
    woken = [_target(room, mention) for mention in message.mentions if mention.kind == "mention"]
    named = [_target(room, mention) for mention in message.mentions if mention.kind == "reference"]
    if not woken:
        raise Refusal(422, "mentions_required", "A message must mention at least one participant")
    file_ids = message.attachment_ids or []
    if any(not call.agent.files or file_id not in room.files for file_id in file_ids):
        raise Refusal(422, "unknown_attachment", "An attachment is not a file of this room")
    row = call.world.say(room, call.agent, message.content, woken, [room.files[id] for id in file_ids], named)
    recipients = [{"id": member.id, "handle": member.handle, "name": member.name} for member in woken]
    return ok({"id": row.id, "success": True, "recipients": recipients}, 201)


def post_event(call: Call) -> Response:
    room = _room_to_post_in(call)
    event = call.body(NewEvent).event
    row = call.world.add_event(room, call.agent, event.message_type, event.content, event.metadata)
    return ok({"id": row.id, "message_type": row.type, "success": True}, 201)


def report_activity(call: Call) -> Response:
    stopped, report = call.view.stopped, call.body(Report)
    if report.activity and (report.activity.kind == "tool_call") != bool(report.activity.name):
        raise invalid("/activity/name", "is required for tool_call and not allowed otherwise")
    report.working = report.working and not stopped
    call.world.activity[call.agent.id, call.room.id] = report.model_dump(exclude_none=True)
    return ok({"working": report.working})


def read_context(call: Call) -> Response:
    return cursor_page(call, call.view.context, default_limit=50)


def list_messages(call: Call) -> Response:
    view, status = call.view, call.choice("status", *_STATUS_FILTERS)
    wanted = _STATUS_FILTERS[status] if status else ("delivered", "processing", "failed")
    return cursor_page(
        call,
        view.inbox if "processed" in wanted else sorted(view.unprocessed, key=_position),
        default_limit=20,
        keep=lambda row: call.world.status(row, call.agent) in wanted,
        newest_first=call.choice("sort_order", "asc", "desc") == "desc",
    )


def next_message(call: Call) -> Response:
    view = call.view
    if view.stopped or not view.unprocessed:
        return Response(status_code=204)
    return ok(min(view.unprocessed, key=_position).to_json())


def mark_processing(call: Call) -> Response:
    row = _delivered_row(call)
    if call.view.stopped:
        return Response(status_code=204)
    row.deliveries[call.agent.id].claim()
    call.view.unprocessed.add(row)
    return _receipt(call, row)


def mark_processed(call: Call) -> Response:
    return _settle(call, error=None)


def mark_failed(call: Call) -> Response:
    return _settle(call, call.body(Failure).error)


def _settle(call: Call, error: str | None) -> Response:
    row = _delivered_row(call)
    if call.view.stopped:
        return Response(status_code=204)
    row.deliveries[call.agent.id].settle(error)
    if error is None:
        call.view.unprocessed.remove(row)
    return _receipt(call, row)


def _receipt(call: Call, row: Row) -> Response:
    delivery = row.deliveries[call.agent.id]
    return ok({"id": row.id, "status": delivery.status, "attempt_number": len(delivery.attempts), "success": True})


def _delivered_row(call: Call) -> Row:
    if row := call.view.by_id.get(call.id):
        return row
    raise not_found("Message")


def _room_to_post_in(call: Call) -> Room:
    room = call.room
    if call.view.stopped:
        raise Refusal(403, "forbidden", "Agent execution is stopped in this room")
    if len(room.rows) >= room.max_rows:
        raise Refusal(403, "limit_reached", "This room has reached max_messages_per_room_count")
    return room


def _target(room: Room, mention: Mention) -> Member:
    if not mention.id and not mention.handle:
        raise invalid("/message/mentions", "each entry needs an id or a handle")
    for member in room.members.values():
        if member.id == mention.id or (not mention.id and member.handle == mention.handle):
            return member
    raise not_in_room()


ROUTES: Routes = [
    ("POST", "/chats/{room}/events", post_event),
    ("POST", "/chats/{room}/activity", report_activity),
    ("POST", "/chats/{room}/messages", post_message),
    ("GET", "/chats/{room}/messages", list_messages),
    ("GET", "/chats/{room}/messages/next", next_message),
    ("POST", "/chats/{room}/messages/{id}/processing", mark_processing),
    ("POST", "/chats/{room}/messages/{id}/processed", mark_processed),
    ("POST", "/chats/{room}/messages/{id}/failed", mark_failed),
    ("GET", "/chats/{room}/context", read_context),
]
