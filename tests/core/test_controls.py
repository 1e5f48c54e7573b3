"""A control acts on what its sender meant."""

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.asks.types import Permission
from band_opencode.core.model.choices import Choices
from band_opencode.core.model.observations import Progress
from band_opencode.core.model.problems import UnknownChoice, Unreachable
from tests.support.rules import GUEST, OWNER, PEER, Scene


def interrupt(scene):
    for _ in range(2):
        scene.observe(Progress.INTERRUPTED)
        scene.wait(2)


@pytest.mark.parametrize("band_ahead_s", [0, 30, -30])
def test_a_stop_sent_during_one_turn_does_not_cancel_the_next(band_ahead_s):
    scene = Scene()
    scene.band_ahead_s = band_ahead_s
    scene.start_turn("A")
    scene.say("B", by=GUEST)
    stop = scene.message("/stop")
    scene.wait(1)
    scene.finish()
    scene.run_prompt()
    scene.tell(ev.Received(stop))
    assert "already ended" in scene.said[-1]
    assert scene.state.turn.outcome is None
    assert scene.reply_to("/stop").startswith("Stopped.")
    assert scene.said_to(GUEST) == ['olive stopped @gus\'s "B".']


def test_a_stop_that_arrives_together_with_its_request_stops_it():
    scene = Scene()
    request, stop = scene.message("A"), scene.message("/stop")
    scene.wait(60)
    for message in (request, stop):
        scene.tell(ev.Received(message))
    assert scene.said == ["Stopped."]


def test_a_late_undo_or_queue_clear_spares_what_came_after_it():
    scene = Scene()
    scene.start_turn()
    scene.finish()
    undo, clear = scene.message("/undo"), scene.message("/queue clear")
    scene.start_turn("B")
    scene.finish()
    scene.tell(ev.Received(undo))
    assert ("undid nothing" in scene.said[-1], scene.in_flight) == (True, [])
    scene.start_turn("C")
    waiting = scene.say("D")
    scene.tell(ev.Received(clear))
    assert scene.queued_ids == [waiting.id]


@pytest.mark.parametrize("is_between_turns", [True, False])
@pytest.mark.parametrize("max_agent_turns", [0, 20])
def test_stop_pauses_agents_that_answer_each_other(is_between_turns, max_agent_turns):
    scene = Scene(max_agent_turns=max_agent_turns)
    scene.start_turn("ping", by=PEER)
    if is_between_turns:
        scene.finish("pong")
    assert "agents' messages now wait" in scene.reply_to("/stop")
    if not is_between_turns:
        scene.observe(Progress.INTERRUPTED)
    waiting = scene.say("ping", by=PEER)
    scene.restart()
    assert (scene.state.turn, scene.queued_ids) == (None, [waiting.id])
    scene.say("/continue")
    assert scene.state.turn.request.id == waiting.id


def test_only_an_approver_pauses_agents_and_a_persons_earlier_request_still_runs():
    scene = Scene()
    scene.start_turn("ping", by=PEER)
    scene.finish()
    assert scene.reply_to("/stop", by=GUEST) == "Nothing is running."
    scene.start_turn("ping", by=PEER)
    agents, persons = scene.say("ping", by=PEER), scene.say("help", by=GUEST)
    scene.say("/stop")
    scene.observe(Progress.INTERRUPTED)
    assert scene.state.turn.request.id == persons.id
    scene.run_prompt()
    scene.finish()
    assert (scene.state.turn, scene.queued_ids) == (None, [agents.id])


@pytest.mark.parametrize("text", ["/stop and call it markdown", "/status page is broken", "/diff main"])
def test_text_after_a_command_is_never_dropped_in_silence(text):
    scene = Scene()
    scene.start_turn()
    scene.say(text)
    while scene.is_in_flight(jobs.Job):
        scene.take(jobs.Job)
        scene.tell(ev.JobDone([]))
    assert f"I did not use `{text.partition(' ')[2]}`" in scene.said[-1]


@pytest.mark.parametrize("text", ["yes", "LGTM!", "ok, go ahead", "yes 1", "👍", "no"])
def test_a_loose_yes_at_an_open_ask_gets_a_hint_and_costs_no_prompt(text):
    scene = Scene()
    scene.start_turn()
    assert scene.reply_to(text) is None
    scene.observe(asks=(Permission("per_1", "bash", ("make",), topic="command"),))
    assert "`approve 1`" in scene.reply_to(text)
    assert (len(scene.state.turn.asks), len(scene.queued_ids)) == (1, 1)


@pytest.mark.parametrize("how", ["interrupted", "stopped by Band"])
def test_a_turn_keeps_the_choices_that_it_began_with(how):
    scene = Scene(agent="plan", provider_id="p", model_id="deep")
    scene.start_turn()
    for command in ("/mode build", "/model p/quick"):
        scene.say(command)
        scene.take(jobs.Choose)
        scene.tell(ev.JobDone(None))
    scene.restart()
    if how == "interrupted":
        interrupt(scene)
    else:
        scene.tell(ev.Control("stop"))
        scene.observe(), scene.observe(Progress.INTERRUPTED)
        scene.tell(ev.Control("play"))
    assert scene.run_prompt().choices == Choices("p/deep", None, "plan")
    scene.finish()
    scene.say("next")
    assert scene.run_prompt().choices == Choices("p/quick", None, "build")


def test_a_turn_whose_mode_has_gone_fails_rather_than_go_on_in_another():
    scene = Scene()
    scene.state.chosen["mode"] = "plan"
    scene.start_turn()
    interrupt(scene)
    scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, UnknownChoice("mode", "plan", ["build"])))
    assert scene.outcomes == ["failed"]


@pytest.mark.parametrize("exists", [True, False])
def test_a_mode_that_could_not_be_checked_is_the_next_turns_mode_or_that_turn_fails(exists):
    scene = Scene()
    scene.state.task.needs_history = False
    scene.say("/mode plan")
    scene.take(jobs.Choose)
    scene.tell(ev.JobDone(Unreachable("Down.")))
    scene.say("think about it")
    if exists:
        assert scene.run_prompt().choices.mode == "plan"
    else:
        scene.tell(ev.CallFailed(scene.take(fx.Prepare).turn, UnknownChoice("mode", "plan", ["build"])))
        assert (scene.state.turn.outcome, scene.is_in_flight(fx.Prepare)) == ("failed", False)


@pytest.mark.parametrize("by", [OWNER, GUEST])
def test_what_was_sent_before_a_mode_change_was_refused_does_not_run(by):
    scene = Scene()
    command, early, delayed = (scene.message(text, by) for text in ("/mode plna", "think", "and more"))
    scene.tell(ev.Received(command))
    scene.tell(ev.Received(early))
    if by is OWNER:
        scene.take(jobs.Choose)
        scene.tell(ev.JobDone(UnknownChoice("mode", "plna", ["build", "plan"])))
    scene.tell(ev.Received(delayed))
    assert [scene.settlements(early), scene.settlements(delayed), scene.in_flight] == [["failed"], ["failed"], []]
    informed = scene.say("never mind, build it", by)
    assert scene.state.turn.request.id == informed.id


def test_undo_covers_a_turn_from_before_bands_stop():
    scene = Scene()
    scene.say("do it")
    first = scene.run_prompt()
    scene.tell(ev.Control("stop"))
    scene.observe(Progress.INTERRUPTED)
    scene.tell(ev.Control("play"))
    scene.run_prompt()
    scene.finish()
    scene.say("/undo")
    assert scene.take(jobs.Undo).prompt_id == first.id


def test_a_session_made_while_the_request_is_held_gets_the_request_itself():
    scene = Scene()
    scene.start_turn("paint the shed")
    scene.tell(ev.Control("stop"))
    scene.observe(Progress.INTERRUPTED)
    scene.say("/new")
    scene.tell(ev.Control("play"))
    assert "paint the shed" in scene.run_prompt().text


def test_whoever_waits_behind_a_slow_command_is_told():
    scene = Scene()
    scene.start_turn()
    scene.finish(effective=Choices("p/m"))
    scene.say("/compact")
    scene.say("next", by=GUEST)
    scene.wait(60)
    assert scene.said_to(GUEST) == ["Your message is number 1 in line. I am still working on `/compact`."]
