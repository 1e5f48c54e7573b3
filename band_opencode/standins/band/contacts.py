"""Contacts and the requests that lead to them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from starlette.responses import Response

from band_opencode.standins.band.records import Json, Member, Refusal, invalid, new_id, not_found, now
from band_opencode.standins.band.rest import Body, Call, Routes, numbered_page, ok
from band_opencode.standins.band.world import World

_OUTCOMES = {"approve": "approved", "reject": "rejected", "cancel": "cancelled"}


class Addition(Body):
    handle: str
    message: str | None = None


class Removal(Body):
    handle: str | None = None
    contact_id: str | None = None


class Answer(Body):
    action: Literal["approve", "reject", "cancel"]
    handle: str | None = None
    request_id: str | None = None


@dataclass
class ContactRequest:
    sender: Member
    recipient: Member
    message: str | None
    status: str = "pending"
    id: str = field(default_factory=new_id)
    inserted_at: str = field(default_factory=now)

    def to_json(self, side: Literal["from", "to"]) -> Json:
        other = self.sender if side == "from" else self.recipient
        party = {f"{side}_handle": other.handle, f"{side}_name": other.name}
        return {"id": self.id, "status": self.status, "message": self.message, "inserted_at": self.inserted_at} | party


class Contacts:
    def __init__(self, world: World) -> None:
        self._world = world
        self._requests: list[ContactRequest] = []
        self._books: defaultdict[Member, dict[Member, Json]] = defaultdict(dict)
        self.routes: Routes = [
            ("GET", "/contacts", self._list),
            ("POST", "/contacts/add", self._add),
            ("POST", "/contacts/remove", self._remove),
            ("GET", "/contacts/requests", self._list_requests),
            ("POST", "/contacts/requests/respond", self._respond),
        ]

    def connects(self, member: Member, other: Member) -> bool:
        return other in self._books[member]

    def request(self, sender: Member, recipient: Member, message: str | None = None) -> ContactRequest:
        """Ask to become a contact. If the other side has already asked, that request is approved instead."""
        if sender is recipient:
            raise Refusal(400, "bad_request", "Nobody can be their own contact")
        pending = {(request.sender, request.recipient): request for request in self._pending()}
        if self.connects(sender, recipient) or (sender, recipient) in pending:
            raise Refusal(409, "conflict", "Already a contact, or already asked")
        if request := pending.get((recipient, sender)):
            self._close(request, "approved")
        else:
            request = ContactRequest(sender, recipient, message)
            self._requests.append(request)
            self._tell(recipient, "contact_request_received", request.to_json("from"))
        return request

    def _list(self, call: Call) -> Response:
        page, metadata = numbered_page(call, list(self._books[call.agent].values()))
        return ok(page, metadata=metadata)

    def _add(self, call: Call) -> Response:
        addition = call.body(Addition)
        for member in self._world.members.values():
            if member.handle == addition.handle:
                request = self.request(call.agent, member, addition.message)
                return ok({"id": request.id, "status": request.status}, 201)
        raise not_found("Handle")

    def _remove(self, call: Call) -> Response:
        removal = call.body(Removal)
        if not removal.handle and not removal.contact_id:
            raise invalid("/handle", "handle or contact_id is required")
        for other, contact in self._books[call.agent].items():
            if contact["id"] == removal.contact_id or other.handle == removal.handle:
                for one, another in ((call.agent, other), (other, call.agent)):
                    self._tell(one, "contact_removed", {"id": self._books[one].pop(another)["id"]})
                return ok({"status": "removed"})
        raise not_found("Contact")

    def _list_requests(self, call: Call) -> Response:
        status = call.choice("sent_status", "pending", "all", *_OUTCOMES.values()) or "pending"
        mine = [request for request in self._requests if request.sender is call.agent]
        directions = {
            "received": [request.to_json("from") for request in self._pending() if request.recipient is call.agent],
            "sent": [request.to_json("to") for request in mine if status in ("all", request.status)],
        }
        data: Json = {}
        metadata: Json = {}
        for direction, requests in directions.items():
            data[direction], numbers = numbered_page(call, requests)
            metadata[direction] = {"total": numbers.pop("total_count"), "total_pages": numbers.pop("total_pages")}
            metadata |= numbers
        return ok(data, metadata=metadata)

    def _respond(self, call: Call) -> Response:
        answer = call.body(Answer)
        if not answer.handle and not answer.request_id:
            raise invalid("/handle", "handle or request_id is required")
        for request in self._pending():
            parties = (request.sender, request.recipient)
            actor, other = parties if answer.action == "cancel" else parties[::-1]
            if actor is call.agent and (request.id == answer.request_id or other.handle == answer.handle):
                self._close(request, _OUTCOMES[answer.action])
                return ok({"id": request.id, "status": request.status})
        raise not_found("Contact request")

    def _pending(self) -> list[ContactRequest]:
        return [request for request in self._requests if request.status == "pending"]

    def _close(self, request: ContactRequest, status: str) -> None:
        request.status = status
        for one, other in ((request.sender, request.recipient), (request.recipient, request.sender)):
            self._tell(one, "contact_request_updated", {"id": request.id, "status": status})
            if status == "approved":
                contact = self._books[one][other] = other.to_json() | {"id": new_id(), "inserted_at": now()}
                self._tell(one, "contact_added", contact)

    def _tell(self, member: Member, event: str, payload: Json) -> None:
        self._world.push(member, f"agent_contacts:{member.id}", event, payload)
