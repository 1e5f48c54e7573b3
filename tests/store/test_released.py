"""State files that released daemons really wrote, through the migrations. Their headers say what each room holds."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from band_opencode.core.asks.types import Permission, Question
from band_opencode.core.errors import SetupError
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.core.output.posts import Note, Say, Settle
from band_opencode.core.state import Action, ClaimState, Phase, Reason
from band_opencode.store.history_reader import Selection, read_history
from band_opencode.store.journal import Journal
from band_opencode.store.migrations import format_2

only_format_1 = pytest.mark.parametrize("stored_format", [1])
only_format_2 = pytest.mark.parametrize("stored_format", [2])


@pytest.fixture(params=[1, 2])
def stored_format(request):
    return request.param


@pytest.fixture
def path(tmp_path, stored_format):
    with closing(sqlite3.connect(tmp_path / "coder.sqlite3")) as database:
        database.executescript((Path(__file__).parent / f"released/format_{stored_format}.sql").read_text("utf-8"))
        database.execute("PRAGMA journal_mode = WAL")
    return tmp_path / "coder.sqlite3"


@pytest.fixture
def journal(path):
    with closing(Journal(path)) as journal:
        yield journal


def test_a_running_turn_keeps_its_prompt_and_its_queue(journal):
    room = journal.load("room-running")
    turn = room.turn
    assert (turn.phase, turn.claim, turn.actions) == (Phase.RUNNING, ClaimState.CLAIMED, {Action.WORKED})
    assert [(prompt.reason, prompt.id) for prompt in turn.prompts] == [(Reason.REQUEST, room.task.last_prompt_id)]
    assert (turn.request.origin.kind, turn.request.requester.handle) == ("band_message", "olive")
    assert [request.requester.handle for request in room.queue] == ["gus", "gus/peer"]
    assert all(request.id in journal for request in room.open_requests)
    assert Action.REPLIED in journal.load("room-replied").turn.actions


@pytest.mark.parametrize(("room", "kind"), [("room-permission", Permission), ("room-question", Question)])
def test_an_open_ask_stays_open(journal, room, kind):
    turn = journal.load(room).turn
    assert ([type(entry.ask) for entry in turn.asks], turn.claim) == ([kind], ClaimState.SETTLED)


def test_pending_commands_are_parsed(journal):
    pending = journal.load("room-command").pending_commands
    assert [(p.sender.handle, p.name, p.argument) for p in pending] == [
        ("olive", "models", "smart"),
        ("gus", "variant", ""),
    ]


@pytest.mark.parametrize("text", ["@[[me]] /Model  a/b ", "@[[me]]: `/model a/b`\n", "@[[x]] @[[me]], /MODEL\na/b"])
def test_a_pending_command_is_read_as_it_was_typed(text):
    invocation = format_2._invocation({"text": text, "sender": {}, "sent_at": 0})
    assert (invocation["name"], invocation["argument"]) == ("model", "a/b")


def test_grants_choices_and_earlier_sessions_are_kept(journal):
    room = journal.load("room-idle")
    assert [grant.name for grant in room.grants] == ["bash"]
    assert room.chosen == {"model": "scripted/smart", "variant": "high", "mode": "plan"}
    assert len({task.session.id for task in room.tasks}) == 3


def test_a_stopped_room_still_holds_its_request(journal):
    room = journal.load("room-stopped")
    assert (room.is_stopped, [request.id for request in room.queue]) == (True, [room.task.held_request_id])


def test_unsent_posts_keep_their_order_and_their_attempts(journal):
    reply, narration = (journal.outbox.first("room-unsent", narration) for narration in (False, True))
    settlement = journal.outbox.first("room-unsent", False, after=reply.id)
    assert [type(post.item) for post in (narration, reply, settlement)] == [Note, Say, Settle]
    assert [post.attempted_at is not None for post in (narration, reply, settlement)] == [True, True, False]


@only_format_2
def test_schedules_keep_their_work(journal):
    works = [schedule.work for schedule in journal.load("room-scheduled").schedules]
    assert works == [
        ScheduledWork("Update the dependencies", "0 2 * * *"),
        ScheduledWork("Renew the certificate", None),
    ]


@only_format_2
def test_a_reserved_prompt_counts_as_one_that_may_have_been_sent(journal):
    room = journal.load("room-reserved")
    turn = room.turn
    assert (turn.phase, turn.claim, turn.session) == (Phase.RUNNING, ClaimState.UNCLAIMED, room.task.session)
    assert turn.prompt.id.startswith("msg_")
    assert turn.prompt.id == room.task.last_prompt_id == room.task.session.followed_prompt_id


@pytest.mark.parametrize("stored_format", ["2_shipping"])
def test_a_pending_ship_becomes_the_rest_of_its_jobs_turn(journal):
    room = journal.load("room-shipping")
    (request,), (jobs, persons) = room.queue, room.tasks
    assert (request.task, request.only_ships, room.pending_commands) == (jobs.number, True, [])
    assert (list(request.account.commands.values()), journal.history.find(request.id)) == (["touch update"], None)
    assert [task.session.directory == task.worktree.directory for task in room.tasks] == [True, True]
    assert (persons.title.startswith("Write a draft"), persons.worktree.is_ready) == (True, True)


def test_a_file_is_read_for_a_report_without_being_upgraded(path, stored_format):
    content = path.read_bytes()
    with read_history(path) as history:
        assert "room-idle" in dict(history.rooms())
        assert bool(history.all_rows(Selection(since=0))) == (stored_format > 1)  # format 1 kept no history
    assert path.read_bytes() == content


@only_format_1
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param("substr(state, 1, 50)", id="not JSON"),
        pytest.param("json_remove(state, '$.errands')", id="the migration raises"),
        pytest.param("json_set(state, '$.unheard_of', 1)", id="its result cannot be read"),
    ],
)
def test_a_failed_migration_leaves_the_file_as_it_was(path, damage):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE rooms SET state = {damage} WHERE id = 'room-command'")
    content = path.read_bytes()
    with pytest.raises(SetupError, match="could not be upgraded from format 1"):
        Journal(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])
