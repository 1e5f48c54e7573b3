import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from band_opencode.core.model.observations import ToolUse
from band_opencode.core.output import posts
from band_opencode.core.output.text import split

USE = ToolUse("part", "call", "bash", {})


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["word ", "\n", "\n\n", "😀" * 90, "x" * 500])).map("".join))
def test_splitting_loses_nothing(text):
    pieces = list(split(text, 300))
    assert "".join(pieces) == text
    assert max(map(len, pieces)) <= 300


def test_a_cut_falls_between_paragraphs():
    paragraph = "word " * 30 + "\n\n"
    assert list(split(paragraph * 3, 300)) == [paragraph] * 3


def test_a_code_block_is_closed_and_reopened_across_a_cut():
    lines = [f"line {number}" for number in range(100)]
    pieces = [piece.splitlines() for piece in split("\n".join(["````py", *lines, "````"]), 300)]
    assert {(piece[0], piece[-1]) for piece in pieces} == {("````py", "````")}
    assert [line for piece in pieces for line in piece[1:-1]] == lines


def test_messages_fit_bands_byte_limit():
    assert max(len(say.text.encode()) for say in posts.messages("😀" * 300_000, ["a"])) <= 524_288


@pytest.mark.parametrize(
    "arguments",
    [
        {"a": "\x01" * 100_000},
        {"a": ["x" * 100] * 9000},
        {f"key{n}": n for n in range(9000)},
        {"a": {"b": "é" * 10**6}},
    ],
)
def test_a_shortened_tool_call_is_valid_json(arguments):
    content = posts.tool_call(USE, arguments).content
    assert len(content) <= posts.MAX_EVENT_CHARS
    assert isinstance(json.loads(content)["args"], dict)


def test_a_shortened_result_says_how_much_is_missing():
    output = json.loads(posts.tool_result(USE, "x" * 50_000).content)["output"]
    assert output.endswith(f"[{50_000 - output.count('x'):,} more characters]")
