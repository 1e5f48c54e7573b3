"""A state file as the first release wrote it. Never edit format_1.sql: every later release has to open it whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from band_opencode.core.asks.grants import Grant
from band_opencode.core.asks.types import Option, Permission, PermissionAnswer, Query, Question, QuestionAnswer
from band_opencode.core.model.chat import Attachment, Person
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.requests import BandMessage, Request
from band_opencode.core.model.usage import Ledger, Usage
from band_opencode.core.output.posts import Note, Say, Settle, TextFile
from band_opencode.core.state import (
    Action,
    ClaimState,
    Invocation,
    OpenAsk,
    Outcome,
    Phase,
    Reason,
    RoomState,
    Session,
    Task,
    Turn,
    TurnPrompt,
)
from band_opencode.store.database import MIGRATIONS
from band_opencode.store.journal import Journal
from band_opencode.store.outbox import Pending

OLIVE, PEER = Person("olive-id", "Olive", "olive"), Person("peer-id", "Peer", "gus/peer", is_agent=True)
SESSION = Session("ses_2", "/srv/project", "Fix the tests")
USAGE = Usage(1200, 340, 50, 6, 0.25)
PERMISSION = Permission(
    "per_1", "bash", ("git push",), ("git push *",), "git push", True, "allowed_subagent", topic="command"
)
QUESTION = Question("que_1", (Query("Which?", (Option("a", "the first"),), multiple=True),))

MID_TURN = RoomState(
    roster=(OLIVE, PEER),
    queue=[
        Request("m3", BandMessage(), PEER, "it's next", 103.0),
        Request("m4", BandMessage(), OLIVE, "then this: 日本語", 104.0),
    ],
    turn=Turn(
        number=7,
        request=Request(
            "m2",
            BandMessage(),
            OLIVE,
            "@[[agent-id]] push it",
            102.0,
            (Attachment("f1", "a.png", "image/png", 9),),
            task=1,
        ),
        started_at=102.5,
        phase=Phase.RUNNING,
        claim=ClaimState.SETTLED,
        session=SESSION,
        prompts=[TurnPrompt(Reason.REQUEST, "msg_1"), TurnPrompt(Reason.AFTER_INTERRUPTION, "msg_2", 1, True)],
        compute_s=12.5,
        asks=[OpenAsk(3, PERMISSION, 110.0, 410.0), OpenAsk(4, QUESTION, 111.0, 411.0)],
        answers={
            "per_0": PermissionAnswer("per_0", "reject", "too risky"),
            "que_0": QuestionAnswer("que_0", (("a", "b"),)),
        },
        actions={Action.REPLIED, Action.ACTED, Action.WORKED},
        last_step_was_final=True,
        reply_step_id="",
        usage=USAGE,
        handled={"prt_1"},
    ),
    pending_commands=[Invocation(Request("m5", BandMessage(), OLIVE, "/models", 105.0), "models", "")],
    turns_started=7,
    tasks=[
        Task(
            1,
            title=SESSION.topic,
            is_a_persons=True,
            session=SESSION,
            last_prompt_id="msg_1",
            effective=Choices("acme/smart", "high", "build"),
            context_tokens=1596,
            context_limit=200_000,
        ),
        Task(2, title="Hello", is_a_persons=True, session=Session("ses_1", "/srv/project", "Hello", left_at=-1)),
    ],
    tasks_made=2,
    announced_session_id="ses_2",
    chosen={"model": "acme/smart", "variant": None},
    usage=USAGE,
    asks_opened=4,
    last_ask_closed_at=108.0,
    grants=[Grant("bash", "git status *", topic="command")],
    child_rooms=["child"],
    told={"down"},
)
STOPPING = RoomState(
    turn=Turn(
        1,
        Request("m6", BandMessage(), PEER, "go", 106.0, task=1),
        106.5,
        [TurnPrompt(Reason.REQUEST)],
        Phase.STOPPING,
        outcome=Outcome.FAILED,
        error="It broke.",
    ),
    tasks=[Task(1, is_a_persons=True, needs_history=True)],
)
IDLE = RoomState(
    tasks=[Task(1, is_a_persons=True, needs_history=True, held_request_id="m0", history="Earlier…", is_undone=True)],
    is_stopped=True,
    agent_streak=2,
)
OUTBOX = [
    Pending(2, "mid-turn", Say("The diff.", ("olive-id",), ("f2",), TextFile("a.diff", "+1\n")), 120.0, 121.0, "c9"),
    Pending(3, "mid-turn", Settle("m2", "It broke.", is_claimed=True), 120.0, None, None),
    Pending(4, "mid-turn", Note("task", "Token usage", {"band_usage": {"input_tokens": 1200}}), 120.0, None, None),
]


@pytest.fixture
def path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "coder.sqlite3")) as database:
        database.executescript(Path(__file__).with_name("format_1.sql").read_text("utf-8"))
    return tmp_path / "coder.sqlite3"


def test_it_opens_whole(path):
    with closing(Journal(path)) as journal:
        assert [journal.load(room) for room in ("mid-turn", "stopping", "idle")] == [MID_TURN, STOPPING, IDLE]
        assert sorted(journal.rooms_with_work()) == ["mid-turn", "stopping"]
        first = journal.outbox.first
        assert [first("mid-turn", False), first("mid-turn", False, after=2), first("mid-turn", True)] == OUTBOX
        assert (journal.ledger, journal.fact("agent_id")) == (Ledger(20_000, USAGE), "agent-id")
        assert [id in journal for id in ("m1", "m2", "m6", "m7")] == [True, True, True, False]


def test_it_ends_up_with_the_schema_of_a_new_file(path):
    """This fails if a released migration is edited rather than followed by another."""

    def schema(file):
        Journal(file).close()
        with closing(sqlite3.connect(file)) as database:
            assert database.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
            return sorted(sql.split() for (sql,) in database.execute("SELECT sql FROM sqlite_master WHERE sql NOTNULL"))

    assert schema(path) == schema(path.with_name("new.sqlite3"))
