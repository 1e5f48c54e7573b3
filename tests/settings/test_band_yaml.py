import pytest

from band_opencode.core.errors import SetupError
from band_opencode.settings.band_yaml import read_agents


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "agent_config.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return read_agents(tmp_path / "agent_config.yaml", "flat")

    return read


def test_the_flat_layout(read):
    assert read("agent_id: i\napi_key: k\nname: x") == {"flat": {"agent_id": "i", "api_key": "k"}}


def test_the_keyed_layout_skips_what_was_never_filled_in(read):
    text = """
restUrl: https://b.test
blank: {agent_id: "", api_key: ""}
template: {agent_id: <uuid>, api_key: <your key>}
nothing:
My Reviewer: {agentId: i, apiKey: " k "}
"""
    assert read(text) == {"My-Reviewer": {"rest_url": "https://b.test", "agent_id": "i", "api_key": "k"}}


def test_an_agent_in_both_layouts_is_taken_once(read):
    assert list(read("api_key: k\nnamed: {api_key: k}")) == ["named"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('a:\n\tapi_key: "hunter2"', "not valid YAML at line 2"),
        ("", "no agent with an api_key"),
        ("- api_key: hunter2", "no agent with an api_key"),
        ("a b: {api_key: hunter2}\na-b: {api_key: other}", "both be called a-b"),
    ],
)
def test_a_bad_file_is_explained_without_quoting_it(read, text, words):
    with pytest.raises(SetupError, match=words) as caught:
        read(text)
    assert "hunter2" not in str(caught.value)
