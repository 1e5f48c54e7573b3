import json

import pytest

from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.core.secrets import Secrets
from band_opencode.standins.band import BandStandIn
from band_opencode.tools.toolbox import Toolbox
from tests.support.band_contract import check_request


class Turn:
    """A caller that posts directly, and notes what it is told."""

    def __init__(self, rest, room_id):
        self.rest, self.room_id, self.created, self.effects = rest, room_id, [], []

    def may_use(self, room_id):
        return room_id in (self.room_id, *self.created)

    def last_known_people(self, room_id):
        return ()

    async def send_message(self, room_id, text, mention_ids, attachment_ids=()):
        await self.rest.post_message(room_id, text, mention_ids, attachment_ids)
        return "Sent."

    async def send_event(self, room_id, message_type, text, metadata):
        await self.rest.post_event(room_id, message_type, text, metadata)
        return "Sent."

    def declined(self):
        self.effects.append("declined")

    def acted(self):
        self.effects.append("acted")

    def created_room(self, room_id):
        self.created.append(room_id)


class Bench:
    """Ada's agent, in the middle of a turn in their room."""

    secret = 'hunter2"hunter2'

    def __init__(self, band, session):
        self.band = band
        self.ada = band.add_user("Ada Lovelace", "ada")
        self.agent = band.add_agent("Coder", self.ada)
        self.room = band.add_room(self.agent, self.ada)
        self.rest = BandRest(session, band.rest_url, self.agent.api_key)
        self.turn = Turn(self.rest, self.room.id)
        self.identified = []

    async def equip(self, capabilities=("contacts", "memory", "files", "tasks"), custom=()):
        identity = await self.rest.me()
        self.toolbox = Toolbox(self.rest, identity, capabilities, custom, self.identify, Secrets([self.secret]))
        return self.toolbox

    async def identify(self, name, arguments, session_id):
        self.identified.append((name, arguments))
        return self.turn

    async def ok(self, name, /, **arguments):
        result = await self.toolbox.call(name, {"chat_id": self.room.id} | arguments)
        assert not result.is_error, result.content
        is_json = isinstance(result.content, str) and result.content.startswith("{")
        return json.loads(result.content) if is_json else result.content

    async def error(self, name, /, **arguments):
        result = await self.toolbox.call(name, {"chat_id": self.room.id} | arguments)
        assert result.is_error, result.content
        return result.content


@pytest.fixture
async def bench():
    """Every request that a test sends is held to Band's definitions."""
    async with BandStandIn() as band, open_session() as session:
        bench = Bench(band, session)
        await bench.equip()
        yield bench
        for request in band.faults.requests:
            check_request(request.method, request.path, request.body)
