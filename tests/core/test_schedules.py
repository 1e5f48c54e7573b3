from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core.model.problems import Problem
from band_opencode.core.model.schedules import ScheduledWork
from band_opencode.core.model.usage import DAY_S
from band_opencode.core.schedules import parsing, running, timing, wake_ups
from tests.support.rules import GUEST, NOON, OWNER, PEER, Scene

HOUR_S = 3600
NIGHTLY = {"nightly": ScheduledWork("Update things.", "0 2 * * *")}


def configured(tasks=NIGHTLY, **policy):
    scene = Scene(**policy)
    scene.tell(ev.SchedulesConfigured(tasks))
    return scene


def restart(scene, downtime=0, tasks=NIGHTLY, **changes):
    scene.restart(downtime, **changes)
    scene.tell(ev.SchedulesConfigured(tasks))


def runs_within(scene, seconds, **ending):
    """Let time pass, finish each turn at once, and return when each began."""
    end, began = scene.now + seconds, []
    while scene.state.turn or scene.room.deadline <= end:
        if scene.state.turn:
            began.append(scene.now)
            scene.run_prompt()
            scene.finish(**ending)
        else:
            scene.wait(scene.room.deadline - scene.now)
    scene.now = end
    return began


def skipped(scene):
    return [entry.reason for entry in scene.history if entry.outcome == "skipped"]


@pytest.mark.parametrize(
    ("typed", "cron", "delay_s"),
    [
        ("in 20m", None, 1200),
        ("in 5s", None, 5),
        ("In 1h30m", None, 5400),
        ("in 2 days", None, 2 * DAY_S),
        ("in 1.5 hours:", None, 5400),
        ("daily 02:00", "0 2 * * *", 0),
        ("every day at 9.30 PM,", "30 21 * * *", 0),
        ("weekdays 9am", "0 9 * * 1-5", 0),
        ("daily 12am", "0 0 * * *", 0),
        ("Monday 9:00", "0 9 * * 1", 0),
        ("sun 12pm", "0 12 * * 0", 0),
        ('"*/15 * * * *"', "*/15 * * * *", 0),
        ("“0  2 1 * *”", "0 2 1 * *", 0),
        ("`0 2 * * mon`", "0 2 * * mon", 0),
    ],
)
def test_times_are_read_as_people_type_them(typed, cron, delay_s):
    assert parsing.parse(f"{typed} make 2 `demos`") == parsing.Typed("make 2 `demos`", cron, delay_s)


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("", "Give a time"),
        ("in 20m", "Give a time"),
        ("in 2 months x", "Give a time"),
        ("tomorrow 9:00 x", "Give a time"),
        ("in 0s x", "longer than zero"),
        ("in 999d x", "at most a year"),
        ("daily 9 x", "`9am`"),
        ("daily 25:00 x", "`9am`"),
        ("daily 13pm x", "`9am`"),
        ('"* * *" x', "five fields"),
        ('"61 * * * *" x', "bad minute"),
        ('"0 0 31 2 *" x', "cron line"),
    ],
)
def test_a_time_that_is_unclear_sets_nothing(typed, hint):
    scene = Scene()
    assert hint in scene.reply_to(f"/schedule {typed}")
    assert scene.state.schedules == []


def test_a_one_off_runs_once_as_a_prompt_and_answers_whoever_set_it():
    scene = Scene(approvers=("gus",), timezone="Asia/Tokyo")
    assert "21:20 Asia/Tokyo, in 20 min" in scene.reply_to("/schedule in 20m /new `now`", by=GUEST)
    scene.restart(600)
    scene.wait(601)
    assert scene.take(fx.Claim).message_id is None
    scene.tell(ev.Claimed(scene.state.turn.number))
    prompt = scene.run_prompt()
    assert ("/new `now`" in prompt.text, 'from="nobody in the room: schedule 1"' in prompt.text) == (True, True)
    scene.finish("Checked.")
    assert (scene.said_to(GUEST)[-1], scene.state.schedules) == ("Checked.", [])
    assert "from schedule 1" in scene.notes("thought")[0]
    assert runs_within(scene, DAY_S) == []


def test_a_start_or_a_reload_fires_nothing_early_or_again():
    scene = configured()
    restart(scene)
    assert runs_within(scene, 15 * HOUR_S) == [NOON + 14 * HOUR_S]
    restart(scene, -2 * HOUR_S)  # the clock is set back over the occurrence
    scene.tell(ev.SchedulesConfigured({"nightly": ScheduledWork("Reworded.", "0 2 * * *")}))
    assert runs_within(scene, 26 * HOUR_S) == [NOON + 38 * HOUR_S]


def test_a_schedule_that_left_the_config_during_downtime_does_not_fire():
    scene = configured()
    restart(scene, DAY_S, tasks={})
    assert (scene.state.has_work, scene.state.schedules) == (False, [])


def test_after_downtime_only_the_newest_missed_one_runs():
    scene = configured()
    restart(scene, 3 * DAY_S)
    assert len(runs_within(scene, HOUR_S)) == 1
    assert ["the bridge was not running" in reason for reason in skipped(scene)] == [True, True]


def test_a_year_of_missed_minutes_is_a_bounded_number_of_entries():
    tasks = {"often": ScheduledWork("Look.", "* * * * *")}
    scene = configured(tasks)
    restart(scene, 365 * DAY_S + 30, tasks)
    assert (len(runs_within(scene, 1)), len(skipped(scene))) == (1, running.MAX_MISSED_LISTED + 1)
    assert "So was every later one" in skipped(scene)[-1]


@pytest.mark.parametrize("eve", [(2027, 3, 27), (2027, 10, 30)])
@pytest.mark.parametrize("restart_every_s", [DAY_S, 1200])
def test_half_past_two_runs_once_on_the_nights_that_the_clocks_change(eve, restart_every_s):
    scene, berlin, tasks = (
        Scene(timezone="Europe/Berlin"),
        ZoneInfo("Europe/Berlin"),
        {"n": ScheduledWork("Go.", "30 2 * * *")},
    )
    scene.now = datetime(*eve, 12, tzinfo=berlin).timestamp()
    began = []
    for _ in range(2 * DAY_S // restart_every_s):
        restart(scene, tasks=tasks)
        began += runs_within(scene, restart_every_s)
    assert [datetime.fromtimestamp(at, berlin).day for at in began] == ([28, 29] if eve[1] == 3 else [31, 1])
    assert skipped(scene) == []


def test_a_clock_that_ran_a_year_ahead_does_not_silence_it():
    scene = configured()
    restart(scene, 365 * DAY_S)
    runs_within(scene, 1)
    restart(scene, -365 * DAY_S)
    assert len(runs_within(scene, DAY_S)) == 1


def test_a_run_that_is_still_going_is_not_stacked_behind():
    scene = configured({"often": ScheduledWork("Look.", "* * * * *")})
    scene.wait(60)
    scene.run_prompt()
    scene.wait(120)
    assert "has not finished" in scene.reply_to("/schedules run often")
    assert (scene.state.queue, ["has not finished" in reason for reason in skipped(scene)]) == ([], [True, True])


def test_five_failures_in_a_row_pause_it_and_tell_its_owner():
    scene, failing = configured(), {"error": Problem("No login.")}
    runs_within(scene, 4 * DAY_S, **failing)
    runs_within(scene, DAY_S)
    assert len(runs_within(scene, 7 * DAY_S, **failing)) == 5
    assert sum("No login." in text for text in scene.said_to(OWNER)) == 9
    assert "paused schedule nightly: it has failed 5 times" in scene.said_to(OWNER)[-1]
    assert ["it is paused" in reason for reason in skipped(scene)] == [True, True]
    assert "Next run" in scene.reply_to("/schedules resume Nightly")
    assert len(runs_within(scene, DAY_S)) == 1


def test_anyone_lists_them_and_approvers_change_them():
    scene = configured()
    for command in ("/schedule in 1h x", "/schedules pause nightly"):
        assert "Only an approver" in scene.reply_to(command, by=GUEST)
    scene.say("/schedule weekdays 9am stand-up")
    listing = scene.reply_to("/schedules", by=GUEST)
    assert all(words in listing for words in ("**nightly**", "Update things.", "**1**", "0 9 * * 1-5", "09:00 UTC"))
    assert "Only the operator" in scene.reply_to("/schedules remove nightly")
    assert [scene.reply_to("/schedules remove 1") for _ in range(2)] == [
        "Removed schedule 1.",
        "There is no schedule `1` here. If it is new in the config, run `band-opencode reload`.",
    ]
    scene.say("/schedules pause nightly")
    scene.say("/schedules run nightly")
    assert len(runs_within(scene, 2 * DAY_S)) == 1


def test_a_removed_approvers_schedule_is_paused():
    scene = Scene(approvers=("gus",))
    scene.say("/schedule daily 02:00 deploy", by=GUEST)
    scene.restart(approvers=())
    assert runs_within(scene, 2 * DAY_S) == []
    assert "may no longer" in scene.said[-1]


def test_a_removed_approvers_one_off_is_skipped_and_not_called_paused():
    scene = Scene(approvers=("gus",))
    scene.say("/schedule in 1h deploy", by=GUEST)
    scene.restart(approvers=())
    assert (runs_within(scene, DAY_S), scene.state.schedules) == ([], [])
    assert scene.said[-1].startswith("I skipped schedule 1, because @gus")
    assert ["may no longer" in reason for reason in skipped(scene)] == [True]


def test_a_background_subagent_cannot_restart_the_count_of_wake_ups():
    scene = Scene()
    scene.start_turn()
    scene.finish()
    scene.tell(ev.ForeignPrompt(scene.state.task.session.id, "msg_subagent", "The subagent has finished."))
    assert scene.state.turn.request.is_foreign
    scene.tell(ev.ToolWakeUp(scene.state.turn.number, 30, "again"))
    assert scene.state.schedules == []


def test_fresh_starts_a_new_session():
    scene = configured({"nightly": ScheduledWork("Go.", "0 2 * * *", fresh=True)})
    scene.start_turn()
    scene.finish()
    first = scene.state.task.session
    runs_within(scene, DAY_S)
    assert [task.session.id == first.id for task in scene.state.tasks] == [False, True]


def test_the_model_can_wake_itself_once_a_turn_and_not_for_ever():
    scene, turns = Scene(), 0
    scene.say("watch the deploy", by=PEER)
    while scene.state.turn:
        turns += 1
        scene.run_prompt()
        for delay_s in (30, 600):
            scene.tell(ev.ToolWakeUp(scene.state.turn.number, delay_s, "check the deploy"))
        scene.finish("Not yet.")
        if turns == 1:
            assert scene.reply_to("/schedules").count("my own wake-up") == 1
        scene.wait(601)
    assert (turns, scene.state.schedules) == (1 + wake_ups.MAX_IN_A_ROW, [])
    assert scene.said_to(PEER) == ["Not yet."]


def test_the_newest_time_in_the_repeated_autumn_hour_is_that_nights():
    first_half_past_two = datetime(2026, 10, 25, 0, 30, tzinfo=UTC).timestamp()
    for minutes in (0, 20, 45, 75):
        assert timing.newest("30 2 * * *", "Europe/Berlin", first_half_past_two + minutes * 60) == first_half_past_two


def test_names_for_cron_lines_and_a_time_zone_in_any_case():
    assert [timing.check(name) for name in ("@daily", " @Weekly ")] == ["0 0 * * *", "0 0 * * 0"]
    assert parsing.parse("@hourly look around") == parsing.Typed("look around", "0 * * * *")
    with pytest.raises(ValueError, match="@daily"):
        timing.check("@reboot")
    assert Scene(timezone="europe/BERLIN").room.timezone == "Europe/Berlin"
