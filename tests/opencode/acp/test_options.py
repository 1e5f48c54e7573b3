import pytest
from acp.schema import SessionConfigOptionSelect

from band_opencode.core.model.choices import SETTINGS, Choices
from band_opencode.opencode.acp.options import Options


def select(id, current, *values, grouped=False):
    entries = [{"value": value, "name": value} for value in values]
    entries = [{"group": "g", "name": "G", "options": entries}] if grouped else entries
    fields = {"id": id, "name": id, "type": "select", "currentValue": current, "options": entries}
    return SessionConfigOptionSelect.model_validate(fields)


def test_a_payload_changes_only_the_lists_that_it_contains():
    options = Options()
    options.update([select("model", "p/a", "p/a", "p/b", grouped=True), select("effort", "low", "low", "high")])
    options.update([select("effort", "high", "high"), select("colour", "red", "red")])
    options.update(None)
    assert options.offered == {"model": ("p/a", "p/b"), "variant": ("high",)}
    assert options.current == {"model": "p/a", "variant": "high"}


@pytest.mark.parametrize(
    ("effort", "mode", "choices", "sent"),
    [
        ("low", "build", Choices(), [None, None, None]),
        ("default", "build", Choices(), [None, None, None]),
        ("high", "plan", Choices("p/b", "high", "plan"), [None, None, None]),
        ("low", "build", Choices("p/a", "high", "plan"), ["p/a", "high", "plan"]),
        ("high", "plan", Choices(), [None, "default", "build"]),
    ],
)
def test_only_a_choice_or_the_taking_back_of_one_is_sent(effort, mode, choices, sent):
    options = Options()
    options.update([select("model", "p/b", "p/a", "p/b"), select("mode", mode, "build", "plan")])
    options.update([select("effort", effort, "low", "high", "default")])
    assert [options.change_for(setting, choices, "p/b", "build") for setting in SETTINGS] == sent


@pytest.mark.parametrize(("auto_model", "sent"), [("p/a", "p/a"), ("p/b", None), (None, None)])
def test_the_model_that_auto_means_is_sent_only_if_it_is_known_and_differs(auto_model, sent):
    options = Options()
    options.update([select("model", "p/b", "p/a", "p/b")])
    assert options.change_for("model", Choices(), auto_model, "build") == sent
