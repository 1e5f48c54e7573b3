import json

import pytest

from band_opencode.opencode.process.plugin import CONFIG, PLUGIN, with_plugin


def test_the_operators_config_is_kept_even_with_comments():
    text = '{"plugin": ["file:///own.js",], /* a */ "username": "a,] // b", // c\n}'
    environment = with_plugin({CONFIG: text, "OPENCODE_PURE": "1", "OTHER": "kept"})
    assert json.loads(environment.pop(CONFIG)) == {
        "plugin": ["file:///own.js", PLUGIN.as_uri()],
        "username": "a,] // b",
    }
    assert environment == {"OTHER": "kept", "Npm_Config_Fetch_Retries": "0"}


@pytest.mark.parametrize("text", ["[]", '{"snapshot": {env:SNAPSHOT}}'])
def test_a_config_that_cannot_be_read_is_left_to_opencode(text):
    assert with_plugin({CONFIG: text}) == {CONFIG: text}
