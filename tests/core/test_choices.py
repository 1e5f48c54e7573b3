import pytest

from band_opencode.core import effects as fx
from band_opencode.core import events as ev
from band_opencode.core import jobs
from band_opencode.core.model.choices import Catalog, Choices, Model
from band_opencode.core.model.problems import UnknownChoice, Unreachable
from tests.support.rules import Scene

MODELS = {"p/plain": Model(), "p/deep": Model(("low", "high")), "p/quick": Model(("low",))}
CATALOG = Catalog(MODELS, ("build", "plan"), auto_model="p/plain")
DEEP = {"provider_id": "p", "model_id": "deep", "variant": "high", "agent": "plan"}


def unknown(catalog, choices):
    try:
        return catalog.check(choices)
    except UnknownChoice as problem:
        return problem


def command(scene, text, catalog=CATALOG):
    scene.say(text)
    while scene.is_in_flight(jobs.Job):
        job = scene.take(jobs.Job)
        scene.tell(ev.JobDone(unknown(catalog, job.choices) if isinstance(job, jobs.Choose) else catalog))
    return scene.said[-1]


def turn(scene, catalog=CATALOG, effective=None):
    """The choices that a turn's prompt carries, or None if it fails first."""
    scene.say("hello")
    scene.tell(ev.Claimed(scene.take(fx.Claim).turn))
    if scene.is_in_flight(fx.Recall):
        scene.tell(ev.Recalled(scene.take(fx.Recall).turn, (), None))
    while scene.is_in_flight(fx.Prepare):
        prepare = scene.take(fx.Prepare)
        problem = unknown(catalog, prepare.choices)
        scene.tell(ev.CallFailed(prepare.turn, problem) if problem else scene.prepared(prepare))
    if not scene.is_in_flight(fx.Send):
        return None
    choices = scene.run_prompt().choices
    scene.finish(effective=effective or choices.but("model", choices.model or catalog.auto_model))
    return choices


def test_choices_are_checked_model_first_then_variant_then_mode():
    wrong = [Choices("p/x", "x", "x"), Choices("p/deep", "x", "x"), Choices("p/deep", "low", "x")]
    assert [unknown(CATALOG, choices).setting for choices in wrong] == ["model", "variant", "mode"]


def test_with_the_model_on_auto_a_variant_must_fit_opencodes_pick_where_that_is_known():
    assert unknown(CATALOG, Choices(variant="high"))
    assert not unknown(Catalog(MODELS, ()), Choices(variant="high"))


def test_auto_names_a_model_only_when_the_sessions_last_one_is_gone():
    assert Catalog(MODELS, (), "p/quick", "p/deep").stand_in() is None
    orphaned = Catalog(MODELS, (), "p/gone", "p/deep")
    assert (orphaned.stand_in(), orphaned.options("variant", Choices())) == ("p/deep", ("low", "high"))


def test_auto_sends_nothing_and_overrides_the_config_for_good():
    scene = Scene(**DEEP)
    assert turn(scene) == Choices("p/deep", "high", "plan")
    for text in ("/mode auto", "/variant Auto", "/model auto"):
        assert "is now `auto`" in command(scene, text)
    scene.restart()
    assert turn(scene) == Choices()


def test_drift_is_shown_and_never_replaces_a_choice():
    scene = Scene()
    command(scene, "/model `p/deep`")
    turn(scene, effective=Choices("p/plain", None, "build"))
    assert command(scene, "/model").startswith("Model: `p/deep` (last used: `p/plain`)")
    assert turn(scene) == Choices("p/deep")


def test_a_choice_is_committed_only_once_it_is_accepted():
    scene = Scene(**DEEP)
    assert command(scene, "/variant max") == "OpenCode has no variant `max`. Choices: `low`, `high`. It stays `high`."
    scene.say("/model p/quick")
    assert scene.state.chosen == {}
    scene.take(jobs.Choose)
    scene.tell(ev.JobDone(Unreachable("OpenCode is down.")))
    assert turn(scene) == Choices("p/deep", "high", "plan")


@pytest.mark.parametrize(
    ("variant", "modes", "left"),
    [
        ("low", ("plan",), Choices("p/quick", "low", "plan")),
        ("high", ("plan",), Choices("p/quick", None, "plan")),
        ("low", (), Choices("p/quick", "low", None)),
        ("high", (), Choices("p/quick", None, None)),
    ],
)
def test_a_model_change_stays_and_resets_only_what_no_longer_fits(variant, modes, left):
    scene = Scene(**DEEP | {"variant": variant})
    reply = command(scene, "/model p/quick", Catalog(MODELS, modes))
    assert reply.count("back to `auto`") == [left.variant, left.mode].count(None)
    assert turn(scene) == left


@pytest.mark.parametrize("source", ["room", "config"])
def test_a_saved_value_that_leaves_the_catalog_becomes_auto_with_one_notice(source):
    scene = Scene(agent="plan") if source == "config" else Scene()
    if source == "room":
        command(scene, "/mode plan")
    assert turn(scene) == Choices(mode="plan")
    without_plan = Catalog(MODELS, ("build",))
    assert [turn(scene, without_plan), turn(scene, without_plan)] == [Choices(), Choices()]
    assert scene.said.count("The mode `plan` is not on offer now, so it is back to `auto`.") == 1


def test_a_config_value_that_never_worked_is_reported_and_the_room_can_get_past_it():
    scene = Scene(agent="paln")
    assert turn(scene) is None
    assert "Choices: `build`, `plan`." in scene.notes("error")[0]
    command(scene, "/mode plan")
    assert turn(scene) == Choices(mode="plan")


def test_a_long_catalog_is_cut_and_can_be_filtered():
    scene, catalog = Scene(), Catalog({f"p/m{number}": Model() for number in range(100)}, ())
    assert command(scene, "/models", catalog).endswith("60 more. Narrow it down with `/models <word>`.")
    assert command(scene, "/models M42", catalog) == "Model: auto\n- `p/m42`"
    assert command(scene, "/models zzz", catalog) == "No model matches that."
    assert "Choices: `p/m42`" in command(scene, "/model p/M42", catalog)
