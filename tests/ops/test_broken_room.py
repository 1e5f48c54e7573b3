from contextlib import closing
from unittest.mock import Mock

from band_opencode.bridge.driver import RoomDriver
from band_opencode.core import rules
from band_opencode.core.events import Tick
from band_opencode.core.model.chat import Identity, Person
from band_opencode.core.policy import Policy
from band_opencode.core.room import Agent
from band_opencode.store.journal import Journal
from band_opencode.tasks import Tasks


async def test_a_room_shows_as_broken_only_when_handling_a_crash_fails_too(tmp_path, monkeypatch):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        agent = Agent(Identity(Person("agent-id", "Coder"), "owner-id"), "band", journal.ledger)
        driver = RoomDriver("room", Policy(directory="/project"), Mock(agent=agent, journal=journal, tasks=Tasks()))

        monkeypatch.setattr(rules, "handle", Mock(side_effect=[ValueError, []]))
        driver.tell(Tick())
        assert (driver.status().state, driver.is_worth_reporting) == ("idle", False)

        monkeypatch.setattr(rules, "handle", Mock(side_effect=ValueError))
        driver.tell(Tick())
        assert (driver.status().state, driver.is_worth_reporting) == ("broken", True)
