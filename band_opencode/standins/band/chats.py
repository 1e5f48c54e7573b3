"""Routes for the agent's identity, its rooms and their participants."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field
from starlette.responses import Response

from band_opencode.standins.band.contacts import Contacts
from band_opencode.standins.band.records import Json, Member, Refusal, Room, invalid, not_found
from band_opencode.standins.band.rest import Body, Call, Routes, numbered_page, ok

MAX_INCLUDED_PARTICIPANTS = 100

Title = Annotated[str, Field(max_length=120, pattern=r"^[^\r\n\x00]*$")]


class Chat(Body):
    title: Title | None = None
    task_id: str | None = None


class NewChat(Body):
    chat: Chat


class Titled(Body):
    title: Title


class Rename(Body):
    chat: Titled


class Participant(Body):
    participant_id: str
    role: Literal["owner", "admin", "member"] | None = None


class NewParticipant(Body):
    participant: Participant


class Chats:
    def __init__(self, contacts: Contacts, online: Callable[[Member], bool]) -> None:
        self._contacts = contacts
        self._online = online
        self.routes: Routes = [
            ("GET", "/me", self._me),
            ("GET", "/peers", self._list_peers),
            ("GET", "/chats", self._list),
            ("POST", "/chats", self._create),
            ("GET", "/chats/{room}", lambda call: ok(call.room.to_json())),
            ("PATCH", "/chats/{room}", self._rename),
            ("GET", "/chats/{room}/participants", lambda call: ok(self._roster(call.room))),
            ("POST", "/chats/{room}/participants", self._add_participant),
            ("DELETE", "/chats/{room}/participants/{id}", self._remove_participant),
        ]

    def _me(self, call: Call) -> Response:
        agent = call.agent
        return ok(
            {
                "id": agent.id,
                "name": agent.name,
                "handle": agent.handle,
                "description": f"{agent.name}, an agent in the stand-in",
                "owner_uuid": agent.owner and agent.owner.id,
                "feature_flags": {"ff_file_transfer": agent.files, "ff_room_tasks": agent.tasks},
                "inserted_at": agent.inserted_at,
                "updated_at": agent.inserted_at,
            }
        )

    def _list(self, call: Call) -> Response:
        rooms, metadata = numbered_page(call, list(call.world.rooms_of(call.agent).values()))
        describe = self._with_roster if call.choice("include", "participants") else Room.to_json
        return ok([describe(room) for room in rooms], metadata=metadata)

    def _create(self, call: Call) -> Response:
        chat = call.body(NewChat).chat
        if chat.task_id is not None:  # It would have to name a platform task, and the stand-in has none.
            raise invalid("/chat/task_id", "does not exist")
        return ok(call.world.add_room(call.agent, title=chat.title).to_json(), 201)

    def _rename(self, call: Call) -> Response:
        _require_role(call, "owner")
        call.room.title = call.body(Rename).chat.title
        return ok(call.room.to_json())

    def _add_participant(self, call: Call) -> Response:
        room, wanted = call.room, call.body(NewParticipant).participant
        member = call.world.members.get(wanted.participant_id)
        if not member:
            raise not_found("Participant")
        if not self._is_peer(call.agent, member):
            raise Refusal(403, "forbidden", "This agent may not add that participant")
        call.world.join(room, member, wanted.role or "member")
        return ok(room.participant_json(member), 201)

    def _remove_participant(self, call: Call) -> Response:
        _require_role(call, "owner", "admin")
        room = call.room
        if not (member := room.members.get(call.id)):
            raise not_found("Participant")
        removed = room.participant_json(member) | {"status": "inactive"}
        call.world.leave(room, member)
        return ok(removed)

    def _list_peers(self, call: Call) -> Response:
        peers = [member for member in call.world.members.values() if self._is_peer(call.agent, member)]
        if room_id := call.query("not_in_chat"):
            if not (room := call.world.rooms_of(call.agent).get(room_id)):
                raise not_found("Chat room")
            peers = [peer for peer in peers if peer.id not in room.members]
        page, metadata = numbered_page(call, peers)
        return ok([self._peer_json(call.agent, peer) for peer in page], metadata=metadata)

    def _is_peer(self, agent: Member, other: Member) -> bool:
        return other is not agent and (_related(agent, other) or self._contacts.connects(agent, other))

    def _peer_json(self, agent: Member, peer: Member) -> Json:
        return peer.to_json() | {
            "online": self._online(peer),
            "is_contact": self._contacts.connects(agent, peer),
            "source": "registry" if _related(agent, peer) else "contact",
        }

    def _roster(self, room: Room) -> list[Json]:
        return [room.participant_json(member) | {"online": self._online(member)} for member in room.members.values()]

    def _with_roster(self, room: Room) -> Json:
        return room.to_json() | {
            "participants": self._roster(room)[:MAX_INCLUDED_PARTICIPANTS],
            "participant_count": len(room.members),
            "participants_truncated": len(room.members) > MAX_INCLUDED_PARTICIPANTS,
        }


def _related(agent: Member, other: Member) -> bool:
    return agent.owner in (other, other.owner)


def _require_role(call: Call, *roles: str) -> None:
    if call.room.roles[call.agent.id] not in roles:
        raise Refusal(403, "forbidden", f"Only the room's {' or '.join(roles)} may do this")
