import sqlite3
from contextlib import closing

import pytest

from band_opencode.core.effects import Post, Remember
from band_opencode.core.errors import SetupError
from band_opencode.core.model.chat import Person
from band_opencode.core.model.requests import BandMessage, Request
from band_opencode.core.output.posts import Note, Say, Settle
from band_opencode.core.state import RoomState
from band_opencode.store import database, outbox
from band_opencode.store.journal import Journal

REPLY = Say("Done.", ("olive",))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "coder.sqlite3"


@pytest.fixture
def journal(path):
    with closing(Journal(path)) as journal:
        yield journal


def commit(journal, *effects, state=None):
    return journal.commit("room", state or RoomState(), [], effects, now=0)


def answer(journal, message_id):
    commit(journal, Remember(message_id), Post("room", REPLY), Post("room", Settle(message_id)))
    while post := journal.outbox.first("room", narration=False):
        journal.outbox.finish(post, f"receipt for {message_id}")


def test_a_rooms_state_and_its_posts_are_stored_together_or_not_at_all(journal):
    commit(journal, Remember("m1"))
    queued = RoomState(queue=[Request("m2", BandMessage(), Person("olive"), "hello", 1)])
    with pytest.raises(sqlite3.IntegrityError):
        commit(journal, Remember("m2"), Post("room", REPLY), Remember("m1"), state=queued)
    assert (journal.load("room"), journal.outbox.total(), "m2" in journal) == (RoomState(), 0, False)


def test_settled_messages_are_pruned_so_the_file_stops_growing_and_unsettled_ones_never_are(journal, path, monkeypatch):
    monkeypatch.setattr(outbox, "RECENT_IDS_KEPT", 20)
    commit(journal, Remember("still waiting"))
    pages = []
    for batch in range(2):
        for number in range(500):
            answer(journal, f"m{batch}-{number}")
        with closing(sqlite3.connect(path)) as database:
            pages.append(database.execute("PRAGMA page_count").fetchone())
    assert pages[0] == pages[1]
    assert [id in journal for id in ("still waiting", "m1-489", "m1-490", "m1-499")] == [True, False, True, True]


def test_a_full_outbox_drops_narration_and_nothing_else(journal, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING_NARRATION", 2)
    commit(journal, *(Post("room", Note("thought", f"thought {number}")) for number in range(5)))
    commit(journal, *(Post("room", item) for item in (REPLY, Note("error", "It broke."), Settle("m1"))))
    assert [journal.outbox.depth("room", narration) for narration in (True, False)] == [2, 3]


def test_only_a_message_settled_before_a_listing_began_is_settled_again(journal):
    answer(journal, "before")
    position = journal.outbox.position()
    answer(journal, "during")
    reopened = [journal.outbox.reopen("room", id, position, now=0) for id in ("before", "before", "during", "unknown")]
    assert reopened == [True, False, False, False]
    assert (journal.outbox.first("room", narration=False).item, "before" in journal) == (Settle("before"), True)


@pytest.mark.parametrize(("table", "column"), [("rooms", "state"), ("queue", "request"), ("outbox", "item")])
def test_a_record_that_cannot_be_read_is_reported_as_damage(journal, path, table, column):
    commit(
        journal, Post("room", REPLY), state=RoomState(queue=[Request("m1", BandMessage(), Person("olive"), "hello", 1)])
    )
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE {table} SET {column} = substr({column}, 1, 20)")
    with pytest.raises(SetupError, match="a record in it cannot be read"):
        journal.load("room")
        journal.outbox.first("room", narration=False)


def test_a_field_that_this_release_does_not_know_is_never_dropped_in_silence(journal, path):
    commit(journal, state=RoomState(agent_streak=3))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE rooms SET state = replace(state, 'agent_streak', 'streak')")
    with pytest.raises(SetupError, match="a record in it cannot be read"):
        journal.load("room")


@pytest.mark.parametrize(("receipt", "flushes"), [("row-1", 1), (None, 2)], ids=["it landed", "it was dropped"])
async def test_a_receipt_alone_is_not_worth_a_flush(journal, monkeypatch, receipt, flushes):
    flushed = []
    monkeypatch.setattr(database, "_flush", flushed.append)
    commit(journal, Post("room", REPLY))
    await journal.sync()
    journal.outbox.finish(journal.outbox.first("room", narration=False), receipt)
    await journal.sync()
    assert len(flushed) == flushes
