"""Who is in which room and what was said there. Every change pushes the events that Band would push."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

from band_opencode.standins.band import content as rules
from band_opencode.standins.band.records import (
    Attachment,
    Delivery,
    Json,
    Member,
    Refusal,
    Room,
    Row,
    Status,
    new_id,
    not_found,
    now,
)
from band_opencode.standins.hosting import Changes

Push = Callable[[Member, str, str, Json], None]
"""Sends a recipient a topic's event and its payload."""


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")


class World:
    def __init__(self, push: Push) -> None:
        self.members: dict[str, Member] = {}
        self.rooms: dict[str, Room] = {}
        self.activity: dict[tuple[str, str], Json] = {}
        """The body of the latest working report, by agent id and room id."""
        self.on_row: Callable[[Room, Row], object] | None = None
        self.clock_ahead_s = 0.0
        """Of the host's clock, in the times of rows and in `Date` headers."""
        self.changes = Changes()
        self.push = push
        self._by_key: dict[str, Member] = {}
        self._rooms_of: defaultdict[str, dict[str, Room]] = defaultdict(dict)

    def add_user(self, name: str, handle: str | None = None) -> Member:
        return self._enrol(Member(name, handle or _slug(name), "User"))

    def add_agent(
        self, name: str, owner: Member, files: bool = True, tasks: bool = True, memory: bool = True
    ) -> Member:
        return self._enrol(Member(name, f"{owner.handle}/{_slug(name)}", "Agent", owner, files, tasks, memory))

    def revoke_key(self, member: Member) -> None:
        del self._by_key[member.api_key]

    def holder_of(self, api_key: str) -> Member | None:
        return self._by_key.get(api_key)

    def rooms_of(self, member: Member) -> dict[str, Room]:
        return self._rooms_of[member.id]

    def add_room(self, *members: Member, title: str | None = None) -> Room:
        """The first member owns the room."""
        room = Room(title)
        self.rooms[room.id] = room
        for member in members:
            self.join(room, member, "member" if room.members else "owner")
        return room

    def join(self, room: Room, member: Member, role: str = "member") -> None:
        if member.id in room.members:
            raise Refusal(409, "conflict", "Already a participant of this room")
        room.members[member.id] = member
        room.roles[member.id] = role
        self.rooms_of(member)[room.id] = room
        self._tell_room(room, "participant_added", room.participant_json(member))
        self.push(member, f"agent_rooms:{member.id}", "room_added", room.to_json())

    def leave(self, room: Room, member: Member) -> None:
        self._tell_room(room, "participant_removed", {"id": member.id, "type": member.type, "name": member.name})
        self._remove(room, member)

    def delete_room(self, room: Room) -> None:
        self._tell_room(room, "room_deleted", {"id": room.id})
        for member in list(room.members.values()):
            self._remove(room, member)
        del self.rooms[room.id]

    def say(
        self,
        room: Room,
        sender: Member,
        text: str,
        mentions: Sequence[Member] = (),
        attachments: Sequence[Attachment] = (),
        references: Sequence[Member] = (),
    ) -> Row:
        """Post text. Agents in `mentions` are delivered it; those in `references` are only named."""
        targets = [*mentions, *references]
        rules.check_message(text, len(attachments))
        rules.check_mentions(room, sender, targets)
        named = [
            {"id": target.id, "handle": target.handle, "name": target.name, "kind": kind}
            for kind, group in (("mention", mentions), ("reference", references))
            for target in group
        ]
        row = Row(room.id, sender, "text", text, rules.with_markers(text, targets), {"mentions": named})
        row.mentions = [target.id for target in targets]
        row.attachments = list(attachments)
        row.deliveries = {target.id: Delivery() for target in mentions if target.type == "Agent"}
        if sender.type == "User" and any(target.owner not in (None, sender) for target in mentions):
            originator = {"uuid": sender.id, "handle": sender.handle, "display_name": sender.name}
            row.metadata["delegation"] = {
                "version": 1,
                "message_id": row.id,
                "minted_at": now(),
                "originator": originator,
            }
        return self._store(room, row)

    def add_event(self, room: Room, agent: Member, type: str, content: str, metadata: Json | None = None) -> Row:
        rules.check_event(type, content, metadata or {})
        return self._store(room, Row(room.id, agent, type, content, content, metadata or {}))

    def upload(self, room: Room, name: str, data: bytes, content_type: str) -> Attachment:
        """The same bytes in the same room give the same record."""
        new = Attachment(name, content_type, data)
        attachment = next((known for known in room.files.values() if known.sha256 == new.sha256), new)
        room.files[attachment.id] = attachment
        return attachment

    def status(self, row: Row, agent: Member) -> Status:
        return row.deliveries[agent.id].status

    def attempts(self, row: Row, agent: Member) -> int:
        return len(row.deliveries[agent.id].attempts)

    def control(
        self, agent: Member, mode: Literal["interrupt", "stop", "play"], room: Room | None = None, push: bool = True
    ) -> None:
        """Signal an agent in one room, or in all of its rooms. Without `push` the signal is stored but missed."""
        if mode != "interrupt":
            for affected in [room] if room else self.rooms_of(agent).values():
                affected.views[agent.id].stopped = mode == "stop"
        if push:
            signal = {
                "type": "agent.control",
                "mode": mode,
                "scope": "room" if room else "agent",
                "agent_id": agent.id,
                "room_id": room.id if room else None,
                "correlation_id": new_id(),
            }
            self.push(agent, f"agent_control:{agent.id}", "agent.control", signal)

    def _enrol(self, member: Member) -> Member:
        self.members[member.id] = self._by_key[member.api_key] = member
        return member

    def _remove(self, room: Room, member: Member) -> None:
        del room.members[member.id], room.roles[member.id], self.rooms_of(member)[room.id]
        self.push(member, f"agent_rooms:{member.id}", "room_removed", room.to_json())

    def _tell_room(self, room: Room, event: str, payload: Json) -> None:
        for member in room.members.values():
            self.push(member, f"room_participants:{room.id}", event, payload)

    def _store(self, room: Room, row: Row) -> Row:
        if row.sender_id not in room.members:
            raise not_found("Chat room")
        row.inserted_at = now(self.clock_ahead_s)
        room.append(row)
        for agent_id in row.deliveries:
            self.push(room.members[agent_id], f"chat_room:{room.id}", "message_created", row.to_json())
        if self.on_row:
            self.on_row(room, row)
        self.changes.notify()
        return row
