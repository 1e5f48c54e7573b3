from dataclasses import replace

import pytest

from band_opencode.core import events as ev
from band_opencode.core.asks.approvals import LATE_ANSWER_WINDOW_S, NO_ANSWER
from band_opencode.core.asks.grants import Grant
from band_opencode.core.asks.types import Option, Permission, Query, Question, QuestionAnswer
from band_opencode.core.effects import Audit, Reconcile
from band_opencode.core.model.chat import Person
from band_opencode.core.output import narration
from band_opencode.core.output.posts import Say
from band_opencode.core.turn.calls import RECONCILE_EVERY_S
from tests.support.rules import GUEST, ME, OWNER, PEER, Scene

MAKE = Permission("make", "bash", ("make test",), ("make *",), "make test", topic="command")
MAKE_DOCS = Permission("docs", "bash", ("make docs",), ("make *",), "make docs", topic="command")
REMOVE = Permission("rm", "bash", ("rm a",), ("rm *",), "rm a", topic="command")
COLOUR = Question("colour", (Query("Which colour?", (Option("red"), Option("blue"))),))


def asking(*asks, by=OWNER, **policy):
    scene = Scene(**policy)
    scene.start_turn(by=by)
    scene.observe(asks=asks)
    return scene


def decisions(scene):
    return {ask_id: answer.decision for ask_id, answer in scene.state.turn.answers.items()}


def audits(scene):
    return [(e.who.id if e.who else "bridge", e.decision, e.rule) for e in scene.effects if isinstance(e, Audit)]


@pytest.mark.parametrize(
    ("approvers", "person", "may"),
    [
        ((), OWNER, True),
        ((), GUEST, False),
        ((), PEER, False),
        ((), Person("other", "Olive", "olive2"), False),
        (("@GUS",), GUEST, True),
        (("gus",), PEER, False),
        (("gus",), Person("other", "gus"), False),
        (("*",), GUEST, True),
        (("*",), PEER, False),
        (("gus/peer",), PEER, True),
        ((PEER.id,), PEER, True),
    ],
)
def test_who_may_approve(approvers, person, may):
    scene = asking(MAKE, by=person, approvers=approvers)
    reply = scene.reply_to("approve 1", by=person)
    assert decisions(scene) == ({"make": "once"} if may else {})
    assert ("stays open" in reply, len(scene.state.turn.asks)) == (not may, int(not may))
    assert audits(scene) == [(person.id, "once", "approver") if may else (person.id, "refused", "not_an_approver")]
    assert not scene.state.queue


def test_an_ask_mentions_the_requester_only_if_they_can_answer():
    assert asking(MAKE, by=GUEST).posted(Say)[0].to == (OWNER.id,)
    assert asking(MAKE, by=GUEST, approvers=("*",)).posted(Say)[0].to == (GUEST.id,)


def test_with_no_approver_present_asks_are_declined_and_the_room_is_told_once():
    scene = Scene(allowed_senders=("gus",))
    scene.tell(ev.RosterRead((GUEST, ME)))
    scene.start_turn(by=GUEST)
    scene.observe(asks=(MAKE, REMOVE))
    assert decisions(scene) == {"make": "reject", "rm": "reject"}
    assert ["nobody here may approve" in text for text in scene.said] == [True]


def test_an_approver_who_may_not_prompt_can_still_answer():
    scene = asking(MAKE, by=GUEST, allowed_senders=("gus",))
    assert "don't take requests" in scene.reply_to("do more")
    assert scene.reply_to("approve") == "Approved request 1."


@pytest.mark.parametrize(
    ("mode", "auto_rule", "decision"),
    [
        ("auto_accept", None, "once"),
        ("auto_decline", None, "reject"),
        ("auto_accept", "foreign_session", "reject"),
        ("auto_decline", "own_tool", "always"),
        ("manual", "allowed_subagent", "once"),
    ],
)
def test_what_is_decided_without_a_person(mode, auto_rule, decision):
    scene = asking(replace(MAKE, auto_rule=auto_rule), approval_mode=mode)
    assert decisions(scene) == {"make": decision}
    assert audits(scene) == [("bridge", decision, auto_rule or mode)]
    assert not scene.said
    assert not scene.state.grants


@pytest.mark.parametrize(
    ("text", "feedback"),
    [
        ("approve", ""),
        ("approve 1 then tell @[[guest]]", "@olive approved bash `make test`, and added: then tell @gus"),
        ("reject too slow", "@olive declined this: too slow"),
    ],
)
def test_a_reason_goes_to_the_model(text, feedback):
    scene = asking(MAKE)
    scene.say(text)
    (answer,) = scene.observe().answers
    assert feedback in answer.feedback.split("\n")


def test_with_several_asks_an_answer_needs_its_number_and_approvals_are_sent_first():
    scene = asking(REMOVE, MAKE)
    assert "- Request 1: bash `rm a`\n- Request 2: bash `make test`" in scene.reply_to("approve")
    assert "Request 7 is not open" in scene.reply_to("approve 7")
    assert decisions(scene) == {}
    scene.say("reject 1")
    scene.say("approve 2")
    scene.observe(asks=(REMOVE, MAKE))  # this look had set out before the second answer
    assert [answer.ask_id for answer in scene.observe().answers] == ["make", "rm"]
    assert not scene.state.queue


@pytest.mark.parametrize("text", ["always use tabs", "approve what?", "approve 1?"])
def test_words_that_may_not_be_an_approval_approve_nothing(text):
    scene = asking(MAKE)
    assert "To be sure" in scene.reply_to(text)
    assert (decisions(scene), scene.state.grants) == ({}, [])


def test_an_answer_sent_before_the_ask_does_not_answer_it():
    scene = Scene()
    scene.start_turn()
    early = scene.message("approve")
    scene.now += 5
    scene.observe(asks=(MAKE,))
    scene.tell(ev.Received(early))
    assert decisions(scene) == {}


def test_a_second_approval_of_one_request_does_not_approve_the_next():
    scene = asking(MAKE, approvers=("gus",))
    first, second = scene.message("approve"), scene.message("approve", by=GUEST)
    scene.now += 0.1
    scene.tell(ev.Received(first))
    scene.observe(asks=(REMOVE,))
    scene.tell(ev.Received(second))
    assert decisions(scene) == {}
    assert "`approve 2`" in scene.said[-1]


def test_a_late_answer_gets_a_hint_and_later_prose_is_work():
    scene = asking(MAKE)
    scene.say("approve")
    scene.finish()
    assert "No request is waiting" in scene.reply_to("reject too risky")
    scene.wait(LATE_ANSWER_WINDOW_S + 1)
    assert "No request is waiting" in scene.reply_to("approve")
    assert scene.state.turn is None
    assert scene.reply_to("always use tabs") is None
    assert scene.state.turn.request.body == "always use tabs"


@pytest.mark.parametrize("reply", ["reject", "once"])
def test_an_ask_expires_on_time_across_a_restart(reply):
    scene = asking(MAKE, approval_wait_timeout_s=60, approval_timeout_reply=reply)
    scene.restart(downtime=30)
    scene.observe(asks=(MAKE,))
    scene.wait(29)
    assert (decisions(scene), len(scene.said)) == ({}, 1)
    scene.wait(2)
    assert decisions(scene) == {"make": reply}
    assert "Request 1 expired" in scene.said[-1]
    assert audits(scene) == [("bridge", reply, "timeout")]


def test_always_is_kept_here_sent_as_once_and_can_be_revoked():
    scene = asking(MAKE, MAKE_DOCS, REMOVE)
    scene.say("always 1")
    assert decisions(scene) == {"make": "once", "docs": "once"}
    scene.restart()
    assert scene.state.grants == [Grant("bash", "make *", OWNER, topic="command")]
    scene.observe(asks=(replace(MAKE, id="again"),))
    assert decisions(scene) == {"again": "once"}

    scene.say("/approvals revoke all", by=GUEST)
    assert scene.state.grants
    scene.say("/approvals revoke 1")
    scene.observe(asks=(replace(MAKE, id="revoked"),))
    assert "**Request 4" in scene.said[-1]


def test_a_grant_does_not_outrank_auto_decline():
    scene = Scene(approval_mode="auto_decline")
    scene.state.grants = [Grant("bash", "make *", OWNER, topic="command")]
    scene.start_turn()
    scene.observe(asks=(MAKE,))
    assert decisions(scene) == {"make": "reject"}


@pytest.mark.parametrize(
    ("person", "text", "answer"),
    [(PEER, "2", "blue"), (OWNER, "always green", "always green"), (PEER, "reject", NO_ANSWER)],
)
def test_the_requester_or_an_approver_answers_a_question(person, text, answer):
    scene = asking(COLOUR, by=PEER)
    scene.say("red", by=GUEST)
    scene.say("reject 1", by=GUEST)
    assert [message.body for message in scene.state.queue] == ["red"]
    assert audits(scene) == [(GUEST.id, "refused", "not_an_approver")]
    scene.say(text, by=person)
    assert scene.observe().answers == (QuestionAnswer("colour", ((answer,),)),)


def test_a_question_in_parts_needs_a_line_for_each():
    scene = asking(Question("both", (*COLOUR.queries, Query("Why?"))))
    assert "one line for each of its 2 parts" in scene.reply_to("red")
    scene.say("Q1. 2\n\n2) it is calm")
    assert scene.observe().answers == (QuestionAnswer("both", (("blue",), ("it is calm",))),)


def test_beside_a_question_a_ruling_goes_to_the_permission():
    scene = asking(COLOUR, MAKE)
    assert scene.reply_to("approve") == "Approved request 2."
    assert "answers question 1" in scene.reply_to("red")


@pytest.mark.parametrize("policy", [{"question_mode": "auto_reject"}, {"question_wait_timeout_s": 1}])
def test_an_unanswered_question_hands_the_turn_back(policy):
    scene = asking(COLOUR, **policy)
    scene.wait(2)
    assert scene.observe().answers == (QuestionAnswer("colour", ((NO_ANSWER,),)),)


def test_a_room_that_waits_for_a_person_does_not_show_as_working():
    scene = asking(MAKE)
    assert narration.indicator(scene.room) is None
    scene.say("approve")
    assert narration.indicator(scene.room) == ("reasoning", None)


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_turn_that_waits_for_a_person_is_read_again_only_if_the_runtime_does_not_watch_it(is_watched):
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(MAKE,), is_watched=is_watched)
    scene.wait(RECONCILE_EVERY_S)
    assert scene.is_in_flight(Reconcile) != is_watched


def test_a_watched_turn_is_read_as_usual_once_its_ask_is_answered():
    scene = Scene()
    scene.start_turn()
    scene.observe(asks=(MAKE,), is_watched=True)
    scene.say("approve")
    assert scene.is_in_flight(Reconcile)
    scene.observe()
    scene.wait(RECONCILE_EVERY_S)
    assert scene.is_in_flight(Reconcile)
