from types import SimpleNamespace

import pytest

from band_opencode.band.http import open_session
from band_opencode.band.rest import BandRest
from band_opencode.standins.band import BandStandIn
from tests.support.band_contract import check_request


@pytest.fixture
async def world():
    """Ada and her agent in one room. Every request that a test sends is held to Band's definitions."""
    async with BandStandIn() as band, open_session() as session:
        ada = band.add_user("Ada")
        agent = band.add_agent("Coder", ada)
        room = band.add_room(ada, agent)
        rest = BandRest(session, band.rest_url, agent.api_key)

        def say(text):
            return band.say(room, ada, text, [agent])

        yield SimpleNamespace(band=band, session=session, ada=ada, agent=agent, room=room, rest=rest, say=say)
        for request in band.faults.requests:
            check_request(request.method, request.path, request.body)
